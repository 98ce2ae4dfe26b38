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

  /// In a cluster with a fixed leader, whether `listen` covers the leader's address.
  [[nodiscard]] bool may_lead() const;
};

/// The numeric host that a leader which listens at `own` gives to the others through etcd.
Result<std::string> advertised_host(const Endpoint& own, const std::vector<std::string>& etcd);

/// The `invalid_config` error for a wildcard `listen` when etcd is reached only over loopback.
Status no_address_to_advertise();

/// The first of the address's endpoints that this host can bind, now or once its port is free. A
/// failure is `invalid_config`.
Result<Endpoint> resolve_listen(const std::string& address);

}  // namespace kvactor::backends::net
