#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/transport/endpoint.hpp"

namespace kvactor::backends::net {

/// The configured addresses of a cluster, and what follows from them. A call may block to look a
/// name up.
struct Addresses {
  /// Where this node listens while it leads.
  std::optional<Endpoint> listen;
  std::optional<std::string> leader;
  std::vector<std::string> etcd;
  std::vector<std::string> other_leaders{};

  /// In a cluster with a fixed leader, whether `listen` covers the leader's address.
  [[nodiscard]] bool may_lead() const;
  /// The numeric address of the interface that leads to the others, or empty for all of them.
  [[nodiscard]] Result<std::string> interface_address() const;
};

/// The `invalid_config` error for a wildcard `listen` when etcd is reached only over loopback.
Status no_address_to_advertise();

/// The first of the address's endpoints that this host can bind, now or once its port is free. A
/// failure is `invalid_config`.
Result<Endpoint> resolve_listen(const std::string& address);

}  // namespace kvactor::backends::net
