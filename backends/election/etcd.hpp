#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/cluster/devices.hpp"
#include "core/cluster/records.hpp"

namespace kvactor::backends {

struct EtcdSettings {
  /// Each is HOST:PORT.
  std::vector<std::string> endpoints;
  /// The path of a PEM file. Without one, the connection is plain HTTP.
  std::optional<std::string> credential;
  std::string cluster;
  /// How long a leader that has stopped polling keeps the lead. etcd may round it up.
  Duration lease{};
  /// Asked when the lead is free: the address at which this node now listens, or why it cannot
  /// lead.
  std::function<Result<std::string>()> candidacy;
};

/// The leader is whoever has put its address under the cluster's key, on a lease. This call does
/// not connect yet. It fails on a bad credential file, or without libcurl.
Result<std::unique_ptr<core::cluster::Election>> make_etcd_election(EtcdSettings settings);

/// Each record is a key beside the leader's. It fails as the election does, and needs no candidacy.
Result<std::shared_ptr<core::cluster::Records>> make_etcd_records(const EtcdSettings& settings);

}  // namespace kvactor::backends
