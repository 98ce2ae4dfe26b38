#pragma once

#include <map>
#include <set>
#include <vector>

#include "actors/cluster/uplink.hpp"

namespace kvactor::actors {

/// Keeps the pools of a node's neighbours mapped, for the membership actor. A pool is mapped as
/// soon as a roster lists it, so that calls find its index there. A node without a pool maps them
/// writable, since it saves into them.
class NeighbourPools {
 public:
  using NodeId = core::cluster::NodeId;

  NeighbourPools(Actor<messages::MembershipActor>& membership, MemberPointer member, Uplink& uplink)
      : actor_(membership), member_(std::move(member)), uplink_(uplink) {}

  void apply_roster(const pb::Roster& roster);
  /// Tries again to map the pools that could not be mapped.
  void beat();
  void map(NodeId node, const Reply<messages::Mapped>& answer);
  void mapped(NodeId node, Result<core::shared_index::MappedPool> pool);
  void remap(NodeId node, std::uint64_t mapping);
  /// See `messages::AwaitPools`.
  void await_all(const Reply<>& answer);

  /// A pool is unmapped once the copies that are using it have ended. The memory of a neighbour
  /// that has died is freed only then.
  void drop(NodeId node);
  void drop_all();
  /// Drops them all, and lets go of the member.
  void stop();

 private:
  struct Neighbour {
    /// Its memory is null while it is being mapped.
    core::shared_index::MappedPool pool;
    std::vector<Reply<messages::Mapped>> waiting;
  };

  Neighbour& begin_mapping(NodeId node);
  [[nodiscard]] core::Pinning pinning_for(NodeId node) const;
  void answer_if_all_mapped();
  void publish() const;

  Actor<messages::MembershipActor>& actor_;
  MemberPointer member_;
  Uplink& uplink_;
  std::map<NodeId, Neighbour> neighbours_;
  /// The neighbours with a pool in the last roster.
  std::set<NodeId> listed_;
  /// Those of the last roster, on any host.
  std::set<NodeId> keepers_;
  /// Whether a roster has come over the present link.
  bool has_roster_ = false;
  std::vector<Reply<>> awaiting_all_;
};

}  // namespace kvactor::actors
