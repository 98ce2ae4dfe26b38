#pragma once

#include <map>
#include <set>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/admission/waiters.hpp"
#include "core/cluster/absences.hpp"
#include "core/cluster/succession.hpp"

namespace kvactor::actors {

/// A node's link to its leader. It finds the leader, joins it, and finds the next if that is lost.
///
///     alone → elect → connect → join → joined → (link lost, or another leads) → alone
class Uplink {
 public:
  using NodeId = core::cluster::NodeId;

  class Listener {
   public:
    virtual ~Listener() = default;

    virtual void linked(messages::Linked::State state) = 0;
    /// The node has left, or this one can no longer tell.
    virtual void gone(NodeId node) = 0;
    /// How many caches this node has open.
    [[nodiscard]] virtual std::size_t caches() const = 0;
  };

  Uplink(Actor<messages::MembershipActor>& membership, Listener& listener, MemberPointer member,
         std::shared_ptr<Network> network);

  /// Spawns this node's own leader actor, and starts the first election.
  void start();
  /// Ends that actor and the network, and lets go of the member.
  void stop();

  // Each of these handles one of the membership actor's messages.
  void beat();
  void elect();
  void elected(Result<core::cluster::Leadership> leadership);
  void connected(const std::string& address, const Result<caf::strong_actor_ptr>& leader);
  void lost(std::uint64_t link, bool was_silent);
  void close_links(const caf::node_id& other);
  void apply_roster(const pb::Roster& roster);
  void await_leader(Duration timeout, const Reply<>& answer);
  void wake_waiters() { waiters_.wake(actor_.now()); }
  void depart(const Reply<>& answer);

  /// Requires that the node has not departed.
  [[nodiscard]] Network& network() const { return *network_; }
  /// Whether the last roster has listed the node.
  [[nodiscard]] bool is_present(NodeId node) const { return present_.contains(node); }
  [[nodiscard]] messages::Linked::State state() const;
  /// Whether a request comes over the current link.
  [[nodiscard]] bool is_current(const pb::Context& context) const {
    return link_ != 0 && context.address().link() == link_;
  }

 private:
  void adopt(core::cluster::Leadership leadership);
  void step_down();
  void connect();
  void join(const caf::strong_actor_ptr& leader);
  void joined();
  void fail(Status why, bool was_silent = false);
  void drop_link(bool was_silent);
  void stop_network();

  Actor<messages::MembershipActor>& actor_;
  Listener& listener_;
  MemberPointer member_;
  /// Null once the node has departed.
  std::shared_ptr<Network> network_;
  messages::LeaderActor own_leader_;
  std::optional<core::cluster::Leadership> leadership_;
  /// 0 for the elected address, or else an index into `other_leaders` plus one.
  std::size_t candidate_ = 0;
  bool is_electing_ = false;
  /// The address of the latest attempt to connect, while that runs. An attempt at a frozen leader
  /// takes its whole timeout, and must not hold up one at the next leader.
  std::optional<std::string> connecting_to_;
  core::cluster::Succession succession_;
  /// The id of the link, from when `Join` is sent. It is 0 without a link.
  std::uint64_t link_ = 0;
  caf::node_id leader_node_;
  /// For messages: "the leader at ADDRESS".
  std::string leader_name_;
  bool has_joined_ = false;
  bool is_departing_ = false;

  Status failure_{Code::unreachable, "no leader has answered"};
  Duration retry_pause_;
  std::uint64_t beats_ = 0;
  /// When the last leader was lost. It is cleared once the operator has been warned.
  std::optional<core::Time> alone_since_;
  bool has_warned_ = false;
  std::set<NodeId> present_;
  core::cluster::Absences absences_;
  /// The nodes that were present when the link was lost, and how long the next leader should wait
  /// for each.
  std::map<NodeId, Duration> unheard_;
  /// This node's copy of the list of disks, which it takes to the next leader.
  core::cluster::DiskList disks_;
  core::Waiters waiters_;
};

}  // namespace kvactor::actors
