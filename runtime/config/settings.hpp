#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvactor/backends.hpp"
#include "kvactor/config.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

namespace kvactor::config {

/// The checked configuration, with every layer applied. Its initializers are the keys' defaults.
struct Settings {
  struct Memory {
    std::uint64_t size_bytes = 1_GiB;
    std::optional<std::uint64_t> max_blocks;
    std::string policy = "adaptive";
  };
  struct Disk {
    std::vector<std::string> paths;
    /// For each path. `resolve` sets it if there is one.
    std::optional<std::uint64_t> size_bytes;

    [[nodiscard]] bool is_set() const { return !paths.empty(); }
    [[nodiscard]] std::uint64_t total_bytes() const {
      const std::uint64_t each = size_bytes.value_or(0);
      return is_set() ? std::min(each, UINT64_MAX / paths.size()) * paths.size() : 0;
    }
  };
  /// `resolve` leaves it empty on a node without a pool, and takes what is unset from the OBJ
  /// backend's table.
  struct Store {
    /// Equal places have equal text, and it has no secret.
    std::optional<std::string> url;
    /// Without it, the size that other writers of the store were given counts, or the default.
    std::optional<std::uint64_t> size_bytes;
    static constexpr std::uint64_t default_bytes = 1024_GiB;
    std::optional<std::string> endpoint;
    std::optional<std::string> region;
  };
  struct Timeouts {
    Duration match = std::chrono::milliseconds(100);
    Duration load = std::chrono::seconds(2);
    Duration save = std::chrono::seconds(2);
    Duration flush = std::chrono::seconds(60);
    Duration peer = std::chrono::seconds(2);
    Duration join = std::chrono::seconds(5);
  };
  struct Limits {
    std::uint64_t queued_operations = 2000;
    std::uint64_t queued_bytes = 64_GiB;
  };
  struct Cluster {
    std::optional<std::string> name;
    std::optional<std::string> listen;
    std::optional<std::string> leader;
    std::optional<std::vector<std::string>> etcd;
    std::optional<std::string> credential;
    std::optional<std::string> etcd_credential;
    std::optional<std::string> folder;
    std::optional<std::string> without_leader;
    std::optional<std::uint64_t> staging_bytes;
    std::optional<std::string> network;

    /// The node runs no engine, so writers without a pool prefer it. It has no key.
    bool is_keeper = false;
    /// The node takes the lead from any leader that does not have this set. It has no key.
    bool seeks_lead = false;
    /// The node only looks at the cluster: it never leads, and nobody misses it. It has no key.
    bool is_admin_client = false;
    /// Where else the leader may be than at `leader`. It has no key.
    std::vector<std::string> other_leaders;

    /// Whether its leader has a network address, so that it may span hosts.
    [[nodiscard]] bool has_address() const { return listen || leader || etcd; }
    [[nodiscard]] bool trusts_network() const { return network == "trusted"; }
    [[nodiscard]] bool is_set() const { return name || has_address(); }
  };
  struct Copy {
    std::uint32_t lanes = 1;
  };

  Memory memory;
  Disk disk;
  Store store;
  Timeouts timeouts;
  Limits limits;
  Cluster cluster;
  Copy copy;
  Backends backends = Backends::defaults();
  std::vector<std::string> warnings;

  /// The pool, or the staging that a node of a cluster has in its place.
  [[nodiscard]] std::uint64_t mapped_bytes() const {
    if (memory.size_bytes != 0 || !cluster.is_set()) return memory.size_bytes;
    return cluster.staging_bytes.value_or(256_MiB);
  }
};

/// Lays `config` over the environment, the file and the defaults.
Result<Settings> resolve(const Config& config, Settings defaults = {});

/// One for each CPU that the process may use, at most 4.
std::uint32_t default_lanes();

}  // namespace kvactor::config
