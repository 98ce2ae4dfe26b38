#include "actors/cluster/uplink.hpp"

#include "core/cluster/beats.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::actors {
namespace {

using core::cluster::Absences;
using core::cluster::Leadership;
using core::cluster::Stance;
using State = messages::Linked::State;

/// A new leader waits this many times `timeouts.peer` for the nodes of the last one.
constexpr int timeouts_to_rejoin = 5;
constexpr Duration first_retry_pause = std::chrono::milliseconds(5);
/// A shutdown waits this long for the leader to hear of it.
constexpr Duration farewell_timeout = std::chrono::milliseconds(400);

}  // namespace

Uplink::Uplink(Actor<messages::MembershipActor>& membership, Listener& listener,
               MemberPointer member, std::shared_ptr<Network> network)
    : actor_(membership),
      listener_(listener),
      member_(std::move(member)),
      network_(std::move(network)),
      succession_(member_->profile.id, member_->seeks_lead, member_->timeout),
      retry_pause_(first_retry_pause),
      disks_(member_->archive->disks_at_start()) {
  member_->counters->nodes.set(1);
}

void Uplink::start() {
  own_leader_ = spawn_leader(actor_.system(), member_, actor_.handle());
  network_->publish(caf::actor_cast<caf::strong_actor_ptr>(own_leader_));
  beat();
}

void Uplink::stop() {
  stop_network();
  waiters_ = {};
  member_ = nullptr;
  tell_to_exit(std::exchange(own_leader_, nullptr));
}

void Uplink::stop_network() {
  if (network_) std::exchange(network_, nullptr)->stop();
}

State Uplink::state() const {
  if (is_departing_) return State::closing;
  return link_ != 0 ? State::joined : State::lost;
}

/// A leader renews its claim at every beat. A node that has joined polls the election only once in
/// each `timeouts.peer`.
void Uplink::beat() {
  if (is_departing_) return;
  if (!has_joined_ || leadership_->is_mine || ++beats_ % beats_per_timeout == 0) elect();
  if (alone_since_ && actor_.now() >= *alone_since_ + member_->timeout) {
    alone_since_.reset();
    has_warned_ = true;
    member_->warn(failure_.message() + "; this node serves only its own blocks for now");
  }
  const Duration interval = member_->timeout / beats_per_timeout;
  tell_at(core::cluster::next_beat(actor_.now(), interval, member_->profile.host), actor_.handle(),
          messages::Beat{});
}

void Uplink::elect() {
  if (is_departing_ || std::exchange(is_electing_, true)) return;
  // A node with a link leaves it to that link to find the leader silent. The node may have been
  // frozen together with its leader.
  const Stance stance = link_ == 0 ? Stance::challenge : Stance::poll;
  network_->elect(succession_.abstains(actor_.now()) ? Stance::abstain : stance,
                  [self = actor_.handle()](Result<Leadership> found) {
                    tell(self, messages::Elected{std::move(found)});
                  });
}

/// While the election is out of reach nobody else can win it, so its last result still holds.
void Uplink::elected(Result<Leadership> leadership) {
  is_electing_ = false;
  if (is_departing_) return;
  // Such a result is of an election that began before the node stepped down.
  if (leadership && leadership->is_mine && succession_.abstains(actor_.now())) return elect();
  if (leadership) {
    adopt(*leadership);
  } else if (leadership_) {
    leadership_->can_lead = false;
  }
  if (link_ != 0) return;
  if (leadership_) {
    connect();
  } else {
    fail(leadership.status());
  }
}

void Uplink::adopt(Leadership leadership) {
  if (candidate_ != 0) leadership.address = member_->other_leaders[candidate_ - 1];
  if (leadership_ && leadership_->is_mine) {
    // In a new term the leader starts afresh, since it knows nothing of any leader in between.
    if (!leadership.is_mine || leadership.term != leadership_->term) {
      drop_link(false);
      step_down();
    }
  } else if (leadership_ && (leadership.is_mine || leadership.address != leadership_->address)) {
    drop_link(true);
  } else if (succession_.must_join_again(leadership)) {
    drop_link(false);
  }
  if (leadership.deposed != 0) {
    unheard_[leadership.deposed] = Absences::span_for(true, member_->timeout);
    member_->warn("the leader is frozen, so this node has taken the lead");
  }
  member_->counters->is_leader = leadership.is_mine;
  // Whoever replaces this leader calls no removal `ok` for longer than this.
  const core::Time until = actor_.now() + member_->timeout;
  const bool leads = leadership.is_mine && (!leadership.is_held || leadership.is_held());
  member_->neighbours->set_leader_until(leads ? until : core::Time::min());
  tell(own_leader_, messages::Lead{leadership.is_mine, leadership.is_held});
  leadership_ = std::move(leadership);
}

void Uplink::step_down() {
  leadership_.reset();
  member_->counters->is_leader = false;
  member_->neighbours->set_leader_until(core::Time::min());
  tell(own_leader_, messages::Lead{false});
}

void Uplink::connect() {
  if (leadership_->is_mine) {
    join(caf::actor_cast<caf::strong_actor_ptr>(own_leader_));
    return;
  }
  const std::string& address = leadership_->address;
  if (std::exchange(connecting_to_, address) == address) return;
  network_->connect(address,
                    [self = actor_.handle(), address](Result<caf::strong_actor_ptr> leader) {
                      tell(self, messages::Connected{address, std::move(leader)});
                    });
}

void Uplink::connected(const std::string& address, const Result<caf::strong_actor_ptr>& leader) {
  if (connecting_to_ == address) connecting_to_.reset();
  if (is_departing_) return;
  if (link_ != 0 || !leadership_ || leadership_->is_mine || leadership_->address != address) {
    if (leader) network_->disconnect((*leader)->node());
    elect();
  } else if (leader) {
    join(*leader);
  } else {
    fail(leader.status());
  }
}

void Uplink::lost(std::uint64_t link, bool was_silent) {
  if (link != link_) return;
  fail(core::refuse(Code::unreachable, "{} {}", leader_name_,
                    was_silent ? "has stopped answering" : "has closed the link"),
       was_silent);
}

void Uplink::close_links(const caf::node_id& other) {
  if (other == actor_.node()) {
    fail({Code::unreachable, "this node's own leader has dropped it"});
  } else if (network_) {
    network_->disconnect(other);
  }
}

void Uplink::join(const caf::strong_actor_ptr& leader) {
  link_ = member_->random_id();
  leader_node_ = leader->node();
  leader_name_ = fmt::format("the leader at {}", leadership_->address);
  tell(member_->leader,
       messages::Connect<messages::RemoteLeader>{caf::actor_cast<messages::RemoteLeader>(leader),
                                                 link_, actor_.handle()});

  pb::Join join;
  join.set_protocol(messages::protocol_version);
  join.set_cluster(member_->cluster);
  *join.mutable_node() = messages::contact_of(member_->profile);
  if (member_->streams) join.mutable_node()->set_address(member_->streams->address());
  join.set_pool_bytes(member_->profile.pool_bytes);
  join.set_is_admin_client(member_->is_admin_client);
  join.set_store_url(member_->profile.store_url);
  join.set_is_keeper(member_->profile.is_keeper);
  join.set_asks_for_lead(succession_.joining(*leadership_, actor_.now()));
  if (join.asks_for_lead()) actor_.tick_at(actor_.now() + member_->timeout);
  for (const core::cluster::Disk& disk : member_->disks) {
    pb::Join::Disk& own = *join.add_own_disks();
    own.set_id(disk.id);
    own.set_place(disk.place);
  }
  join.set_disks(messages::to_bytes(disks_));
  join.set_caches(static_cast<std::uint32_t>(listener_.caches()));
  std::vector<Absences::Entry> absent = absences_.at(actor_.now());
  for (const auto& [other, span] : unheard_) absent.push_back({other, span.count()});
  join.set_absent(messages::pack(absent));
  actor_.ask(
      member_->leader, messages::Join{std::move(join), actor_.ctrl()},
      [this, link = link_](const pb::Done& answer) {
        if (link != link_) return;
        if (const Status status = messages::status_of(answer); !status) {
          const bool is_final = status.code() == Code::incompatible;
          fail(core::refuse(is_final ? status.code() : Code::unreachable,
                            "{} did not admit this node: {}", leader_name_, status.message()));
        } else if (!is_departing_) {
          joined();
        }
      });
}

void Uplink::joined() {
  has_joined_ = true;
  succession_.joined(leadership_->is_mine);
  member_->counters->has_leader = true;
  retry_pause_ = first_retry_pause;
  alone_since_.reset();
  if (std::exchange(has_warned_, false)) member_->warn("this node has joined its cluster again");
  listener_.linked(State::joined);
  wake_waiters();
}

void Uplink::fail(Status why, bool was_silent) {
  drop_link(was_silent);
  if (leadership_ && leadership_->is_mine && succession_.abstains(actor_.now())) {
    step_down();
    elect();
  }
  failure_ = std::move(why);
  candidate_ = (candidate_ + 1) % (member_->other_leaders.size() + 1);
  wake_waiters();
  // Once the pause has grown to that between beats, the beats do the retrying.
  if (retry_pause_ < member_->timeout / beats_per_timeout) {
    tell_at(actor_.now() + std::exchange(retry_pause_, retry_pause_ * 2), actor_.handle(),
            messages::RetryElection{});
  }
}

void Uplink::drop_link(bool was_silent) {
  if (std::exchange(link_, 0) == 0) return;
  tell(member_->leader, messages::Disconnect{});
  if (network_ && leader_node_ != actor_.node()) network_->disconnect(leader_node_);
  if (std::exchange(has_joined_, false)) alone_since_ = actor_.now();
  member_->counters->has_leader = false;
  member_->counters->nodes.set(1);
  succession_.unlinked(present_, actor_.now());
  for (const NodeId other : std::exchange(present_, {})) {
    unheard_[other] = std::max(Absences::span_for(was_silent, member_->timeout),
                               timeouts_to_rejoin * member_->timeout);
  }
  listener_.linked(state());
}

void Uplink::apply_roster(const pb::Roster& roster) {
  present_ = {roster.present().begin(), roster.present().end()};
  for (const NodeId other : roster.departed()) {
    if (!is_present(other)) listener_.gone(other);
  }
  member_->counters->nodes.set(present_.size());
  absences_ = {};
  unheard_.clear();
  for (const auto& absent : messages::unpack<Absences::Entry>(roster.absent())) {
    absences_.add(absent.node, core::deadline_after(actor_.now(), Duration(absent.remaining_ns)));
  }
  if (disks_.merge(messages::disks_in(roster.disks()))) {
    for (std::size_t i = 0; i < member_->disk_recorders.size(); ++i) {
      tell(member_->disk_recorders[i], messages::CopyDisks{member_->busy.lock(), i, disks_});
    }
  }
  succession_.heard(roster.successor(), present_, leadership_->is_mine);
  if (roster.is_last()) return fail({Code::unreachable, "the leader has stepped down"});
  wake_waiters();
}

/// A keeper that has asked for the lead also waits for the hand-over, so that it is not reported as
/// ready just before the cluster changes its leader.
void Uplink::await_leader(Duration timeout, const Reply<>& answer) {
  const auto is_decided = [this] {
    return (has_joined_ && succession_.is_settled(actor_.now())) ||
           failure_.code() == Code::bad_credential || failure_.code() == Code::incompatible;
  };
  waiters_.add(actor_.now() + timeout, is_decided, [this, answer](bool /*is_ready*/) {
    has_warned_ = !has_joined_;
    has_joined_ ? answer({}) : answer.fail(failure_);
  });
  actor_.tick_at(actor_.now() + timeout);
}

void Uplink::depart(const Reply<>& answer) {
  is_departing_ = true;
  actor_.ask(member_->leader, messages::make<pb::Leave>(messages::context_for(farewell_timeout)),
             [this, answer](pb::Done&) {
               link_ == 0 ? listener_.linked(State::closing) : drop_link(false);
               member_->counters->is_leader = false;
               stop_network();
               answer({});
             });
}

}  // namespace kvactor::actors
