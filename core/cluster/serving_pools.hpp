#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "core/admission/deadlines.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// The nodes with a pool and no disk that may be serving other hosts: those that have joined the
/// leader, and those whose grace period may not be over.
///
/// The leader keeps this list in the cluster's records. A successor that none of the earlier nodes
/// can reach would otherwise not know that it has to wait for them.
class ServingPools {
 public:
  void joined(NodeId node) { until_[node] = Time::max(); }
  /// The node has said that it has stopped, or it has a disk now.
  void left(NodeId node) { until_.erase(node); }
  /// The link to the node has ended. It does nothing for a node that is not listed.
  void lost(NodeId node, Time grace_end) {
    if (const auto found = until_.find(node); found != until_.end()) found->second = grace_end;
  }
  /// Adds the nodes of an earlier leader.
  void inherit(std::span<const NodeId> nodes, Time grace_end) {
    for (const NodeId node : nodes) until_.emplace(node, grace_end);
  }

  /// In ascending order.
  std::vector<NodeId> at(Time now) {
    std::erase_if(until_, [now](const auto& each) { return each.second <= now; });
    std::vector<NodeId> nodes;
    nodes.reserve(until_.size());
    for (const auto& [node, until] : until_) nodes.push_back(node);
    return nodes;
  }

  /// How many of them the leader has no link to.
  [[nodiscard]] std::size_t in_grace(Time now) const {
    return static_cast<std::size_t>(std::ranges::count_if(until_, [now](const auto& each) {
      return now < each.second && each.second != Time::max();
    }));
  }

 private:
  std::map<NodeId, Time> until_;
};

}  // namespace kvactor::core::cluster
