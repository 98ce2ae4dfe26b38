#pragma once

#include <map>
#include <span>

#include "core/admission/deadlines.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// Chooses the node that is asked to adopt parts: keepers before engines, and among those
/// neighbours first.
///
/// No node publishes its free room. One that refuses is left alone for a pause, which doubles with
/// each further refusal, so a cluster whose pools are all full sends next to nothing.
class Adopters {
 public:
  explicit Adopters(const Profile& self) : self_(self) {}

  /// Returns one of the nodes with pools, or 0 if none is worth asking now.
  NodeId choose(std::span<const Profile> pools, Time now);

  void accepted(NodeId node) { pauses_.erase(node); }
  /// The node has no room, or has not answered.
  void refused(NodeId node, Time now);

 private:
  struct Pause {
    Time end;
    Duration length{};
  };

  const Profile self_;
  std::map<NodeId, Pause> pauses_;
};

}  // namespace kvactor::core::cluster
