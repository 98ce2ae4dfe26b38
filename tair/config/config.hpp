#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kvactor/result.hpp"
#include "kvactor/units.hpp"
#include "tair/model/manager.pb.h"

// Tair's two JSON documents: a client's configuration, and the list of storages. Unknown keys are
// ignored, and a failure names the key and the cause.

namespace kvactor::tair {

inline constexpr const char* embedded_address = "embedded";

/// Where a manager is.
struct Destination {
  /// `embedded` alone, or the addresses at which a leader may be.
  std::vector<std::string> addresses{};
  /// A node that hands out a destination over HTTP may give these in the place of addresses.
  std::optional<std::string> cluster{};
  std::optional<std::vector<std::string>> etcd{};

  [[nodiscard]] bool is_embedded() const {
    return addresses.size() == 1 && addresses.front() == embedded_address;
  }
};

struct SdkConfig {
  std::size_t lanes = 8;
  std::size_t queue_size = 2000;
  Duration save_timeout = std::chrono::seconds(2);
  Duration load_timeout = std::chrono::seconds(2);
};

struct ClientConfig {
  /// Its specs are sorted by name.
  pb::Registration registration;
  Destination destination;
  Duration connection_timeout = std::chrono::seconds(1);
  /// `call_timeout` for each of `retry_time` attempts.
  Duration call_timeout{};
  std::optional<SdkConfig> sdk;

  static Result<ClientConfig> parse(const std::string& json);
};

struct StorageConfig {
  std::string name;
  /// The manager that has the blocks, or nothing for a storage of files.
  std::optional<Destination> destination;
};

/// Fails unless the list has at least one storage.
Result<std::vector<StorageConfig>> parse_storage_configs(const std::string& json);
/// Prints the list of a manager's storages, which has one entry: its files, or its runtime if
/// `file_root` is empty.
std::string print_storage_configs(const Destination& destination, const std::string& file_root);

}  // namespace kvactor::tair
