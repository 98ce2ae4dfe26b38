#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/admission/deadlines.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// The nodes with a pool, as the rosters have listed them. The membership actor keeps this up to
/// date, and any thread may read it. It outlasts a leader, so that reads can too.
class KnownPools {
 public:
  /// A node that is not listed is kept until `expiry`, since it may be on its way to a new leader.
  void update(std::span<const Profile> listed, Time now, Time expiry) {
    const std::lock_guard lock(mutex_);
    std::erase_if(pools_, [now](const auto& each) { return each.second.expiry <= now; });
    for (auto& [id, pool] : pools_) pool.expiry = std::min(pool.expiry, expiry);
    for (const Profile& node : listed) pools_[node.id] = {node, Time::max()};
    has_roster_ = true;
  }

  /// The first roster comes shortly after a node has joined.
  [[nodiscard]] bool has_roster() const {
    const std::lock_guard lock(mutex_);
    return has_roster_;
  }

  void erase(NodeId node) {
    const std::lock_guard lock(mutex_);
    pools_.erase(node);
  }

  [[nodiscard]] std::optional<Profile> find(NodeId node, Time now) const {
    const std::lock_guard lock(mutex_);
    const auto found = pools_.find(node);
    if (found == pools_.end() || found->second.expiry <= now) return std::nullopt;
    return found->second.node;
  }

  /// At most `limit` of them.
  [[nodiscard]] std::vector<Profile> all(Time now, std::size_t limit = SIZE_MAX) const {
    const std::lock_guard lock(mutex_);
    std::vector<Profile> nodes;
    for (auto next = pools_.begin(); next != pools_.end() && nodes.size() < limit; ++next) {
      if (now < next->second.expiry) nodes.push_back(next->second.node);
    }
    return nodes;
  }

 private:
  struct Pool {
    Profile node;
    Time expiry;
  };

  mutable std::mutex mutex_;
  std::map<NodeId, Pool> pools_;
  bool has_roster_ = false;
};

}  // namespace kvactor::core::cluster
