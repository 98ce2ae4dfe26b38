#pragma once

#include <algorithm>
#include <set>
#include <utility>

#include "core/admission/deadlines.hpp"
#include "core/cluster/devices.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// One node's part in handing the lead over from an engine to a keeper.
///
/// The keeper asks for the lead when it joins. The leader names it as its successor in a roster,
/// and steps down once the nodes have that. Every other node then abstains from the election for a
/// while, so that the keeper wins it.
class Succession {
 public:
  /// Each hand-over interrupts the cluster, so a keeper that cannot win stops asking.
  static constexpr int max_tries = 3;

  Succession(NodeId self, bool seeks_lead, Duration peer_timeout)
      : self_(self), seeks_lead_(seeks_lead), timeout_(peer_timeout) {}

  /// The node is about to join this leader. Returns whether it asks for the lead.
  bool joining(const Leadership& leader, Time now) {
    has_asked_ = would_ask(leader);
    if (has_asked_) settles_at_ = now + timeout_;
    return has_asked_;
  }

  /// Whether the node could not ask when it joined, as the election was out of reach, but can now.
  [[nodiscard]] bool must_join_again(const Leadership& leader) const {
    return !has_asked_ && would_ask(leader);
  }

  void joined(bool leads) {
    abstains_until_ = {};
    if (leads) tries_ = 0;
  }

  /// Takes in a roster. `successor` is 0 if the leader keeps the lead.
  void heard(NodeId successor, const std::set<NodeId>& present, bool leads) {
    successor_ = successor;
    if (leads ? std::ranges::includes(present, awaited_) : successor != self_) settles_at_ = {};
  }

  /// The link to the leader has ended. `present` is its last roster.
  void unlinked(const std::set<NodeId>& present, Time now) {
    const NodeId successor = std::exchange(successor_, 0);
    if (successor == self_) {
      ++tries_;
      awaited_ = present;
    } else if (successor != 0) {
      // Calls wait a whole timeout for the next leader. If the successor has failed, the other half
      // is left to elect another.
      abstains_until_ = now + timeout_ / 2;
    }
  }

  [[nodiscard]] bool abstains(Time now) const { return now < abstains_until_; }
  /// False from when the node asks for the lead until it is refused, or leads and has the nodes of
  /// the last leader. That lasts at most `timeouts.peer`.
  [[nodiscard]] bool is_settled(Time now) const { return now >= settles_at_; }

 private:
  [[nodiscard]] bool would_ask(const Leadership& leader) const {
    return seeks_lead_ && !leader.is_mine && leader.can_lead && tries_ < max_tries;
  }

  const NodeId self_;
  const bool seeks_lead_;
  const Duration timeout_;
  bool has_asked_ = false;
  NodeId successor_ = 0;
  /// The hand-overs to this node since it last led.
  int tries_ = 0;
  std::set<NodeId> awaited_;
  Time abstains_until_;
  Time settles_at_;
};

}  // namespace kvactor::core::cluster
