#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "actors/cluster/recorder.hpp"
#include "core/cluster/absences.hpp"

namespace kvactor::actors {

/// Waits for the replies to several requests, and then calls a function with the first failure.
class Gathering {
 public:
  explicit Gathering(std::function<void(const Status&)> then) : then_(std::move(then)) {}

  void expect() { ++missing_; }
  /// Its creator arrives too, once it has sent all the requests.
  void arrive(const Status& status = {});

 private:
  std::function<void(const Status&)> then_;
  Status first_failure_;
  std::size_t missing_ = 1;
};

/// What the leader knows of its nodes: who has joined, who is absent, and the peer actor for each.
class Roster {
 public:
  using NodeId = core::cluster::NodeId;

  struct Node {
    core::cluster::Profile profile;
    std::uint64_t link = 0;
    messages::NodePeer peer;
    caf::node_id address;
    /// Caches that it had open when it joined, and has not attached yet.
    std::uint32_t unattached = 0;
    bool is_admin_client = false;
    std::vector<core::cluster::Disk> disks{};
    bool asks_for_lead = false;
    /// The reports of uses that have been passed on to it, and that it has not answered.
    std::size_t unanswered_reports = 0;
  };

  class Listener {
   public:
    virtual ~Listener() = default;

    virtual void joined(Node& node) = 0;
    virtual void gone(NodeId node) = 0;
    /// This node no longer leads, and all others are gone.
    virtual void deposed() = 0;
    /// See `Recorder::Hooks::found_more`.
    virtual void catch_up(const Key& identity, const core::cluster::History& recorded) = 0;
  };

  Roster(Actor<messages::LeaderActor>& leader, Listener& listener, MemberPointer member,
         messages::MembershipActor membership);

  void elected(messages::Lead result);
  void lead(bool leads);
  Status join(const pb::Join& request, const caf::strong_actor_ptr& membership);
  void leave(const Node& node, const pb::Context& context, const Reply<>& answer);
  void poll(pb::Poll& request, const Reply<pb::Polled>& answer);
  void forget(const pb::Forget& request, const Reply<>& answer);
  void lost(std::uint64_t link, bool was_silent);
  void send_roster();
  void retry_records();

  [[nodiscard]] const std::map<NodeId, Node>& nodes() const { return nodes_; }
  /// Requires that this node has led.
  Recorder& recorder() { return *recorder_; }
  /// Null if the sender of this request is none of this leader's nodes.
  Node* sender(const pb::Context& context);
  Node* find(NodeId id);
  /// Why some node or disk may keep blocks without this leader's knowledge. Empty if none can.
  std::string shortfall();
  /// The one reason among those that can arise while a removal is being spread.
  [[nodiscard]] std::string doubt_of_lead() const;

  template <class Request>
  void gather(const std::shared_ptr<Gathering>& gathering, const Node& node, Request request) {
    gathering->expect();
    leader_.ask(node.peer, std::move(request),
                [gathering](const pb::Done& one) { gathering->arrive(messages::status_of(one)); });
  }

 private:
  [[nodiscard]] bool is_own(NodeId id) const { return id == member_->profile.id; }
  [[nodiscard]] Status check(const pb::Join& request) const;
  void drop(NodeId id);
  [[nodiscard]] Recorder::Disks present_disks() const;
  void retry_records_later();
  void publish_pools() const;
  void send_roster_soon();
  /// Returns whether a hand-over begins.
  bool choose_successor();
  void hand_over(pb::Roster notice);
  pb::Roster roster();

  Actor<messages::LeaderActor>& leader_;
  Listener& listener_;
  const MemberPointer member_;
  const messages::MembershipActor membership_;
  std::map<NodeId, Node> nodes_;
  /// It is made when this node first leads.
  std::optional<Recorder> recorder_;
  std::map<std::uint64_t, NodeId> by_link_;
  core::cluster::Absences absences_;
  /// See `pb::Roster`.
  std::vector<NodeId> departed_;
  /// Empty while this node does not lead.
  std::optional<core::Time> leads_since_;
  /// See `Leadership::is_held`.
  std::function<bool()> is_held_;
  /// The node that the lead is being handed to, or 0.
  NodeId successor_ = 0;
  core::Time next_roster_;
  /// It has sent its nodes away, and leads only until its last record is written.
  bool is_leaving_ = false;
  bool is_roster_due_ = false;
  bool is_retry_due_ = false;
};

}  // namespace kvactor::actors
