#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "backends/http/client.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::etcd {

/// Thrown within this folder, and turned into a `Status` before it leaves.
class Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& cause, Code code = Code::unreachable)
      : std::runtime_error(cause), code_(code) {}

  [[nodiscard]] Code code() const { return code_; }

 private:
  Code code_;
};

using Lease = std::int64_t;

struct Entry {
  std::string value;
  Lease lease = 0;  ///< 0 is none.
  /// Of the last change to the key. 0 stands for a key that does not exist.
  std::int64_t revision = 0;
};

/// The calls of etcd's v3 JSON gateway that a cluster needs. Each tries every endpoint once,
/// beginning with the last that answered, and throws a `Failure` if none does. A call that failed
/// may have taken effect.
class Gateway {
 public:
  struct Options {
    /// Each is HOST:PORT. There is at least one.
    std::vector<std::string> endpoints;
    /// For one call at one endpoint.
    Duration timeout{};
    bool uses_tls = false;
  };

  Gateway(std::unique_ptr<http::Client> client, Options options)
      : client_(std::move(client)), options_(std::move(options)) {}

  std::optional<Entry> get(const std::string& key);
  /// Does nothing, and returns false, if the key is no longer at the entry's revision.
  bool replace(const std::string& key, const Entry& entry);
  /// Does nothing if the key exists. Returns what it holds afterwards.
  Entry create(const std::string& key, const Entry& entry);
  Lease grant(std::chrono::seconds lifetime);
  /// Returns false if the lease has expired.
  bool renew(Lease lease);
  /// Asks only the current endpoint, and ignores a failure. It works after `interrupt` too.
  void revoke(Lease lease, Duration timeout);

  /// Any thread may call this. Calls then fail with `cancelled`.
  void interrupt() { client_->interrupt(); }

 private:
  [[nodiscard]] http::Request request_for(const std::string& path, const std::string& json) const;
  template <class Read>
  auto call(const std::string& path, const std::string& json, Read read);

  std::unique_ptr<http::Client> client_;
  Options options_;
  /// The index of the endpoint to try first.
  std::size_t current_ = 0;
};

}  // namespace kvactor::backends::etcd
