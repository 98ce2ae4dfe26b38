#pragma once

#include <memory>
#include <string>

#include "actors/cluster/network.hpp"
#include "backends/transport/stream_upgrade.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::detail {

struct OpenNetwork {
  std::shared_ptr<actors::Network> network;
  core::cluster::HostId host = 0;
  /// Null in a cluster that has only a name.
  std::shared_ptr<core::link::Streams> streams{};
  /// Why trusted streams stay on TCP, or empty if they need not.
  std::string rdma_obstacle{};
};

/// Requires a cluster in `settings`, and a system that `load_middleman` has configured. It fails,
/// with no actor left running, on a bad credential file, folder or listening address. It holds
/// `pool` until the actor that looks names up has ended. Only a cluster with an address on a
/// trusted network may have an `upgrade`.
Result<OpenNetwork> open_network(caf::actor_system& system, const config::Settings& settings,
                                 core::cluster::NodeId node, std::shared_ptr<core::PoolMemory> pool,
                                 std::shared_ptr<backends::net::StreamUpgrade> upgrade = nullptr);

}  // namespace kvactor::detail
