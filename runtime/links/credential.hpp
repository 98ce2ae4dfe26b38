#pragma once

#include <string>

#include "backends/tls/tls_context.hpp"
#include "backends/transport/host_folder.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::detail {

/// This node's credential: `cluster.credential`, or else its user's in the host folder.
class Credential {
 public:
  Credential(backends::net::HostFolder folder, core::cluster::NodeId node)
      : folder_(std::move(folder)), node_(node) {}

  Result<backends::net::TlsContext> load(const config::Settings::Cluster& cluster);

  /// Puts the user's back if it has been deleted. If a newer node has made another by then, it
  /// returns that one, and otherwise null.
  backends::net::TlsContext keep();

 private:
  backends::net::HostFolder folder_;
  core::cluster::NodeId node_;
  /// Empty unless the user's is in use.
  std::string users_pem_;
};

}  // namespace kvactor::detail
