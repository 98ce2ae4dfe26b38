#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "actors/cluster/member.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::detail {

/// The actors that a node has for its cluster.
class ClusterActors {
 public:
  /// `member` has what is the node's own: its id, memory, storage, counters, copier, ids and
  /// `warn`. Devices that may block for long hold `watched_memory`. Whatever `devices` leaves empty
  /// is real. Nothing runs if it fails.
  static Result<std::unique_ptr<ClusterActors>> start(
      caf::actor_system& system, actors::Placement placement, const config::Settings& settings,
      actors::Member member, const std::shared_ptr<core::PoolMemory>& watched_memory,
      ClusterStandIns devices, actors::CacheControl control, actors::HoldRoute hold_route);
  ClusterActors() = default;
  ClusterActors(const ClusterActors&) = delete;
  ClusterActors& operator=(const ClusterActors&) = delete;
  /// Tells them to end, without waiting.
  ~ClusterActors();

  /// Requires `member->links`. Probes every node that has a pool, all at once.
  void probe_links(std::function<void(std::vector<LinkProbe>)> then) const;

  std::string rdma_obstacle;
  actors::MemberPointer member;
  messages::MembershipActor membership;
  messages::LenderActor lender;
  messages::GrantorActor grantor;
  /// Both are null on a node without a pool.
  messages::DonorActor donor;
  messages::AdopterActor adopter;
};

}  // namespace kvactor::detail
