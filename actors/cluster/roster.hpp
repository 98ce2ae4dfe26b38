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

/// The half of the leader that knows its nodes: who has joined, who is absent, and the peer actor
/// for each.
class Roster : public Actor<messages::LeaderActor> {
 protected:
  using NodeId = core::cluster::NodeId;

  struct Node {
    core::cluster::Profile profile;
    std::uint64_t link = 0;
    messages::NodePeer peer;
    caf::node_id address;
    /// Caches that it had open when it joined, and has not attached yet.
    std::uint32_t unattached = 0;
    bool is_visitor = false;
    core::cluster::Disk disk{};
    bool is_hearing_of_hits = false;
  };

  /// Calls a function once each of its requests has been answered, with the first failure.
  class Gathering {
   public:
    explicit Gathering(std::function<void(const Status&)> then) : then_(std::move(then)) {}

    void expect() { ++missing_; }
    /// The one who began it arrives too, when all requests are sent.
    void arrive(const Status& status = {});

   private:
    std::function<void(const Status&)> then_;
    Status first_failure_;
    std::size_t missing_ = 1;
  };

  Roster(caf::actor_config& config, MemberPointer member,
         std::function<void(const caf::node_id&)> hang_up);

  virtual void joined(Node& node) = 0;
  virtual void gone(NodeId node) = 0;
  /// This node no longer leads, and all others are gone.
  virtual void deposed() = 0;
  /// See `Recorder::Hooks::found_more`.
  virtual void catch_up(const Key& identity, const core::cluster::History& recorded) = 0;

  void lead(bool leads);
  Status join(const pb::Join& request, const caf::strong_actor_ptr& membership);
  void leave(const Node& node, const pb::Context& context, const Reply<>& answer);
  void poll(pb::Poll& request, const Reply<pb::Polled>& answer);
  void forget(const pb::Forget& request, const Reply<>& answer);
  void on_exit() override;
  /// As for a peer actor.
  [[nodiscard]] subtype_t subtype() const override { return io_actor; }

  /// Null if the sender of this request is none of this leader's nodes.
  Node* sender(const pb::Context& context);
  Node* find(NodeId id);
  /// Why some node or disk may keep blocks without this leader's knowledge. Empty if none can.
  std::string shortfall();

  template <class Request>
  void gather(const std::shared_ptr<Gathering>& gathering, const Node& node, Request request) {
    gathering->expect();
    ask(node.peer, std::move(request),
        [gathering](pb::Done& one) { gathering->arrive(messages::status_of(one)); });
  }

  MemberPointer member_;
  std::map<NodeId, Node> nodes_;
  /// From when this node first leads.
  std::optional<Recorder> recorder_;

 private:
  [[nodiscard]] Status check(const pb::Join& request) const;
  void lost(std::uint64_t link, bool was_silent);
  void drop(NodeId id);
  [[nodiscard]] Recorder::Disks present_disks() const;
  void record_later();
  void call_roll_soon();
  pb::Roster roster();

  std::function<void(const caf::node_id&)> hang_up_;
  std::map<std::uint64_t, NodeId> by_link_;
  core::cluster::Absences absences_;
  /// See `pb::Roster`.
  std::vector<NodeId> departed_;
  /// Nothing while this node does not lead.
  std::optional<core::Time> leads_since_;
  core::Time next_roll_call_;
  bool is_roll_call_due_ = false;
  bool is_record_due_ = false;
};

}  // namespace kvactor::actors
