#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/admission/deadlines.hpp"
#include "core/cluster/node.hpp"
#include "core/devices/host.hpp"

namespace kvactor::core::shared_index {

/// A node's term in `Header::cluster_pools`.
constexpr std::uint64_t pool_digest(cluster::NodeId node) {
  return cluster::mix(node, 0);
}

/// A node's pool, as this process has mapped it.
struct MappedPool {
  cluster::NodeId node = 0;
  std::shared_ptr<PoolMemory> memory{};
  /// The owner's number for this mapping, under which it grants slots. See `Network::map_pool`.
  std::uint64_t mapping = 0;
  /// For a neighbour's pool: whether its owner still runs, or is only frozen. Any thread may call
  /// it while `memory` is held, and it does not block.
  std::function<bool()> has_owner{};
};

/// The pools of a node's neighbours, and for how long the node may read them without asking. The
/// cluster's actors keep this up to date, and any thread may read it.
class Neighbours {
 public:
  using Pools = std::shared_ptr<const std::vector<MappedPool>>;

  /// Null if there are none.
  [[nodiscard]] Pools pools() const {
    const std::lock_guard lock(mutex_);
    return pools_;
  }
  /// False if the leader may have dropped this node without its knowing.
  [[nodiscard]] bool is_member_at(Time now) const {
    return now < member_until_.load() || now < leader_until_.load();
  }

  void set_pools(Pools pools) {
    const std::lock_guard lock(mutex_);
    pools_.swap(pools);
  }
  /// Until then, no removal can be `ok` unless this node has followed it. A follower learns that
  /// from its link, and a leader from its election.
  void set_member_until(Time until) { extend_grace(member_until_ = until); }
  void set_leader_until(Time until) { extend_grace(leader_until_ = until); }
  /// The latest of those times. It still holds once the link or the lead is lost.
  [[nodiscard]] Time grace_until() const { return grace_until_; }

  /// Asks for all mappings to be closed and made again, without allocating.
  void request_remapping() { wants_remapping_ = true; }
  bool take_remapping_request() { return wants_remapping_.exchange(false); }

 private:
  void extend_grace(Time until) {
    const std::lock_guard lock(mutex_);
    grace_until_ = std::max(grace_until_.load(), until);
  }

  mutable std::mutex mutex_;
  Pools pools_;
  std::atomic<Time> member_until_{Time::min()};
  std::atomic<Time> leader_until_{Time::min()};
  std::atomic<Time> grace_until_{Time::min()};
  std::atomic<bool> wants_remapping_ = false;
};

}  // namespace kvactor::core::shared_index
