#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/election/etcd/endpoint.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::etcd {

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
  /// `timeout` is for one call at one endpoint.
  Gateway(const std::vector<std::string>& endpoints, const Trust& trust, Duration timeout);

  std::optional<Entry> get(const std::string& key);
  /// Does nothing, and returns false, if the key is no longer at the entry's revision.
  bool replace(const std::string& key, const Entry& entry);
  /// Does nothing if the key exists. Returns what it holds afterwards.
  Entry create(const std::string& key, const Entry& entry);
  Lease grant(std::chrono::seconds lifetime);
  /// Returns false if the lease has expired.
  bool renew(Lease lease);
  /// Asks only the current endpoint, and works after `interrupt` too.
  void revoke(Lease lease, Duration timeout);

  /// Any thread may call this. Calls then fail with `cancelled`.
  void interrupt();

 private:
  template <class Read>
  auto call(const std::string& path, const std::string& request, Read read);

  std::vector<Endpoint> endpoints_;
  std::size_t current_ = 0;
  Duration timeout_;
  Descriptor interruption_ = Descriptor::event();
};

}  // namespace kvactor::backends::etcd
