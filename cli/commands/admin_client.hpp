#pragma once

#include "backends/transport/endpoint.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::cli {

/// Turns a node's settings into those of an admin client: a node that joins the same cluster only
/// to inspect it or send it commands. It has no pool, disk or store, and never leads.
inline config::Settings as_admin_client(config::Settings settings) {
  config::Settings::Cluster& cluster = settings.cluster;
  if (cluster.listen && !cluster.leader && !cluster.etcd) {
    namespace net = backends::net;
    cluster.leader = net::is_wildcard(*cluster.listen)
                         ? net::make_address("127.0.0.1", net::port_of(*cluster.listen))
                         : cluster.listen;
  }
  cluster.is_admin_client = true;
  cluster.listen.reset();
  cluster.without_leader.reset();
  cluster.staging_bytes = 16_MiB;
  settings.memory.size_bytes = 0;
  settings.disk = {};
  settings.store = {};
  return settings;
}

}  // namespace kvactor::cli
