#pragma once

#include <string>

#include "backends/tls/tls_context.hpp"
#include "backends/transport/host_folder.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::detail {

/// This node's credential: `cluster.credential`, or else the one that this user's nodes share in
/// the host folder.
class Credential {
 public:
  Credential(backends::net::HostFolder folder, core::cluster::NodeId node)
      : folder_(std::move(folder)), node_(node) {}

  Result<backends::net::TlsContext> load(const config::Settings::Cluster& cluster);

  /// Writes the host folder's credential again if it has been deleted. If another node has already
  /// made a new one, this returns its context, and otherwise null.
  backends::net::TlsContext restore();

 private:
  backends::net::HostFolder folder_;
  core::cluster::NodeId node_;
  /// Empty unless the host folder's credential is in use.
  std::string host_pem_;
};

}  // namespace kvactor::detail
