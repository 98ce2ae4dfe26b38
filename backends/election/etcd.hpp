#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/cluster/devices.hpp"

namespace kvactor::backends {

struct EtcdSettings {
  /// Each is HOST:PORT.
  std::vector<std::string> endpoints;
  /// The path of a PEM file. Without one, the connection is plain HTTP.
  std::optional<std::string> credential;
  std::string cluster;
  /// How long a node stays the leader after its last poll. etcd may round it up.
  Duration lease{};
  /// Called when the cluster has no leader. It returns the address at which this node now listens,
  /// or why the node cannot lead.
  std::function<Result<std::string>()> candidacy;
};

/// The leader is whoever has put its address under the cluster's key, on a lease. This call does
/// not connect yet. It fails on a bad credential file, or without libcurl. Its `abstain` fails with
/// `not_leader` if it is certain that no node leads.
Result<std::unique_ptr<core::cluster::Election>> make_etcd_election(EtcdSettings settings);

/// Stores each record under a key next to the leader's key. It fails as `make_etcd_election` does,
/// and does not use `candidacy`.
Result<std::shared_ptr<core::cluster::Records>> make_etcd_records(const EtcdSettings& settings);

}  // namespace kvactor::backends
