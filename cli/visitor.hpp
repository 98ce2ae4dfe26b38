#pragma once

#include "runtime/config/settings.hpp"

namespace kvactor::cli {

/// The settings of a node that only looks at the cluster of these: it has no pool and no disk, and
/// never leads.
inline config::Settings as_visitor(config::Settings settings) {
  config::Settings::Cluster& cluster = settings.cluster;
  if (cluster.listen && !cluster.leader && !cluster.etcd) {
    const bool is_wildcard =
        cluster.listen->starts_with("0.0.0.0:") || cluster.listen->starts_with("[::]:");
    cluster.leader = is_wildcard ? "127.0.0.1" + cluster.listen->substr(cluster.listen->rfind(':'))
                                 : cluster.listen;
  }
  cluster.is_visitor = true;
  cluster.listen.reset();
  cluster.without_leader.reset();
  cluster.staging_bytes = 16_MiB;
  settings.memory.size_bytes = 0;
  settings.disk = {};
  return settings;
}

}  // namespace kvactor::cli
