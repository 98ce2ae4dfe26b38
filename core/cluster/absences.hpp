#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "core/admission/deadlines.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// The nodes that left the cluster without notice, and may still be serving their own blocks. While
/// there are any, a removal is `incomplete`. Each is forgotten after a while, since it may never
/// return.
class Absences {
 public:
  struct Entry {
    NodeId node = 0;
    std::int64_t remaining_ns = 0;
  };

  /// How long to remember an absent node. One whose link was closed has died, or will be back at
  /// once. One that fell silent may be cut off, so it is remembered for longer.
  static Duration span_for(bool was_silent, Duration peer_timeout) {
    constexpr int timeouts_if_silent = 30;
    return peer_timeout * (was_silent ? timeouts_if_silent : 1);
  }

  /// If the node is already listed, its first expiry stands.
  void add(NodeId node, Time until) { until_.emplace(node, until); }
  void erase(NodeId node) { until_.erase(node); }

  std::vector<Entry> at(Time now) {
    std::erase_if(until_, [now](const auto& each) { return each.second <= now; });
    std::vector<Entry> entries;
    entries.reserve(until_.size());
    for (const auto& [node, until] : until_) entries.push_back({node, (until - now).count()});
    return entries;
  }

 private:
  std::map<NodeId, Time> until_;
};

}  // namespace kvactor::core::cluster
