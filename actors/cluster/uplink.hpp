#pragma once

#include <map>
#include <set>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/admission/waiters.hpp"
#include "core/cluster/absences.hpp"

namespace kvactor::actors {

/// The half of the membership actor that finds the leader, joins it, and finds the next.
///
///     alone → elect → connect → join → joined → (link lost, or another leads) → alone
class Uplink : public Actor<messages::MembershipActor> {
 protected:
  using NodeId = core::cluster::NodeId;

  Uplink(caf::actor_config& config, MemberPointer member, std::shared_ptr<Network> network);

  virtual void linked(messages::Linked::State state) = 0;
  /// The node has left, or this one can no longer tell.
  virtual void gone(NodeId node) = 0;
  [[nodiscard]] virtual std::size_t caches() const = 0;

  void start();
  void on_exit() override;
  void hear(const pb::Roster& roster);
  void await_leader(Duration patience, const Reply<>& answer);
  void depart(const Reply<>& answer);
  void after(Duration pause, std::function<void()> then);

  /// Whether the last roster has listed the node.
  [[nodiscard]] bool is_present(NodeId node) const { return present_.contains(node); }
  [[nodiscard]] messages::Linked::State state() const;
  /// Whether a request comes from the leader of now.
  [[nodiscard]] bool is_current(const pb::Context& context) const {
    return link_ != 0 && context.address().link() == link_;
  }

  /// A function for any thread, which has this actor call `then` in its turn.
  template <class... Args>
  std::function<void(Args...)> in_turn(std::type_identity_t<std::function<void(Args...)>> then) {
    return [self = handle(), then = std::move(then)](Args... args) {
      tell(self, messages::Call{[then, args...] { then(args...); }});
    };
  }

  MemberPointer member_;
  /// Null once the node has departed.
  std::shared_ptr<Network> network_;

 private:
  void beat();
  void elect();
  void elected(Result<core::cluster::Leadership> leadership);
  void connect();
  void join(const caf::strong_actor_ptr& leader);
  void joined();
  void fail(Status why, bool was_silent = false);
  void drop_link(bool was_silent);
  void stop_network();

  messages::LeaderActor own_leader_;
  std::optional<core::cluster::Leadership> leadership_;
  /// 0 for the elected address, or else an index into `other_leaders` plus one.
  std::size_t candidate_ = 0;
  bool is_electing_ = false;
  bool is_connecting_ = false;
  /// From when Join is sent, or else 0.
  std::uint64_t link_ = 0;
  caf::node_id leader_node_;
  bool has_joined_ = false;
  bool is_departing_ = false;

  Status failure_{Code::unreachable, "no leader has answered"};
  Duration retry_pause_;
  std::uint64_t beats_ = 0;
  /// When the last leader was lost, until the operator has been told.
  std::optional<core::Time> alone_since_;
  bool has_warned_ = false;
  std::set<NodeId> present_;
  core::cluster::Absences absences_;
  /// Those that were present when the link was lost. Their absence begins under the next leader.
  std::map<NodeId, Duration> unheard_;
  /// This node's copy, which it takes to the next leader.
  core::cluster::DiskList disks_;
  core::Waiters waiters_;
};

}  // namespace kvactor::actors
