#include <map>
#include <type_traits>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/cluster/beats.hpp"
#include "core/model/tally.hpp"

namespace kvactor::actors {
namespace {

/// A link with more unanswered requests is given up.
constexpr std::size_t max_pending = 16'384;

/// One end of a link. It passes requests to the remote actor and, unlike CAF, sees that each gets a
/// reply: that actor's, `sdk_timeout` when the context's time is up, or `not_leader` when the link
/// is lost. Without a link, requests fail at once.
///
/// It is also the only actor that the other end hears from, so that CAF keeps a proxy for no other.
class Peer
    : public Actor<
          caf::typed_actor<caf::reacts_to<messages::Disconnect>, caf::reacts_to<messages::Tick>>> {
 public:
  /// `neighbours` is null at the leader's end.
  Peer(caf::actor_config& config, Duration timeout, core::cluster::HostId host,
       std::shared_ptr<core::shared_index::Neighbours> neighbours)
      : Actor(config, "peer"), timeout_(timeout), host_(host), neighbours_(std::move(neighbours)) {}

  template <class Request>
  void on(Request& request, const ReplyFor<Request>& reply) {
    if (pending_.size() == max_pending) lose();
    if (!link_.remote) return reply.fail(Code::unreachable);
    pb::Context& context = context_of(request);
    context.mutable_address()->set_link(link_.link);
    // The announcer bounds these itself. Any other notice is answered, and so counts as pending.
    if (std::is_same_v<Request, pb::Announce> && !current_message_id().is_request()) {
      return untyped::tell(link_.remote.get(), wrap(std::move(request)));
    }
    auto then = expect(reply, messages::remaining(context), messages::code_count_for(request));
    ask_untyped(link_.remote.get(), wrap(std::move(request)), std::move(then));
  }

  template <class Remote>
  void on(messages::Connect<Remote>& order) {
    connect(
        {caf::actor_cast<caf::strong_actor_ptr>(order.remote), order.link, std::move(order.owner)});
  }

  void on(messages::Disconnect) { disconnect(); }
  void on(messages::Tick) { expire(); }

 private:
  static constexpr std::uint64_t heartbeat = 0;

  using Link = messages::Connect<caf::strong_actor_ptr>;

  struct Pending {
    std::function<void(Code)> fail;
    core::Time deadline;
    core::Time sent;
  };

  /// Passes the remote actor's reply back. CAF's error in its place means that the link is lost.
  template <class Answer>
  struct Forwarded final : Continuation {
    Forwarded(Peer& owner, std::uint64_t pending, messages::CodeCount expected, Reply<Answer> to)
        : peer(owner), id(pending), count(expected), reply(std::move(to)) {}

    void resume(Envelope* envelope) override {
      Answer* answer = envelope != nullptr ? envelope->get<Answer>() : nullptr;
      if (answer == nullptr) return peer.lose();
      peer.answered(id, messages::code_in(*answer));
      count.admits(*answer) ? reply(std::move(*answer)) : reply.fail(messages::malformed());
    }

    Peer& peer;
    std::uint64_t id;
    messages::CodeCount count;
    Reply<Answer> reply;
  };

  /// When a message from the network wakes such an actor, the multiplexer's thread takes its turn.
  /// Waking another thread would take longer than the turn does.
  [[nodiscard]] subtype_t subtype() const override { return io_actor; }

  void on_start() override {
    set_down_handler([this](caf::down_msg& down) {
      if (link_.remote && down.source == link_.remote->address()) lose();
    });
  }

  void on_exit() override { disconnect(); }

  template <class Request>
  static pb::Context& context_of(Request& request) {
    return *request.mutable_context();
  }
  static pb::Context& context_of(messages::Join& join) { return context_of(join.body); }

  /// A `timeout` of zero means that the request has no deadline.
  template <class Answer>
  ContinuationPointer expect(const Reply<Answer>& reply, Duration timeout,
                             messages::CodeCount count) {
    const core::Time deadline = core::deadline_after(now(), timeout);
    pending_.emplace(++last_id_,
                     Pending{[reply](Code code) { reply.fail(code); }, deadline, now()});
    if (timeout != Duration::zero()) {
      deadlines_.add(last_id_, deadline);
      arm(deadlines_);
    }
    return std::make_unique<Forwarded<Answer>>(*this, last_id_, count, reply);
  }

  void answered(std::uint64_t id, Code code) {
    silent_beats_ = 0;
    const auto ended = pending_.extract(id);
    deadlines_.erase(id, ended.mapped().deadline);
    if (code == Code::not_leader) return lose();
    // The leader knew this node after that request was sent. Once it has dropped a node, no removal
    // is `ok` for this long.
    if (link_.remote->node() == node()) return;
    set_member_until(std::max(member_until_, ended.mapped().sent + timeout_));
  }

  void set_member_until(core::Time until) {
    if (neighbours_) neighbours_->set_member_until(member_until_ = until);
  }

  void expire() {
    for (const std::uint64_t id : deadlines_.take_due(now())) {
      if (id == heartbeat) {
        beat();
      } else if (const auto late = pending_.find(id); late != pending_.end()) {
        late->second.fail(Code::sdk_timeout);
      }
    }
    arm(deadlines_);
  }

  /// It counts beats and not time, so that a node that was itself frozen blames nobody.
  void beat() {
    if (++silent_beats_ == beats_per_timeout) return lose();
    // Nobody waits for its reply.
    EnvelopeOf<pb::Ping> ping({});
    on(ping.message, Reply<>(defer(ping)));
    if (link_.remote)
      expect_beat(core::cluster::next_beat(now(), timeout_ / beats_per_timeout, host_));
  }

  void expect_beat(core::Time when) {
    deadlines_.add(heartbeat, next_beat_ = when);
    arm(deadlines_);
  }

  void connect(Link link) {
    disconnect();
    link_ = std::move(link);
    silent_beats_ = 0;
    monitor(link_.remote);
    if (link_.remote->node() != node()) expect_beat(now() + timeout_ / beats_per_timeout);
  }

  void lose() {
    tell(link_.owner, messages::LinkLost{link_.link, silent_beats_ > beats_per_timeout / 2});
    disconnect();
  }

  void disconnect() {
    if (!link_.remote) return;
    demonitor(link_.remote->address());
    link_ = {};
    set_member_until(core::Time::min());
    forget_requests();
    deadlines_.erase(heartbeat, next_beat_);
    for (const auto& [id, pending] : std::exchange(pending_, {})) {
      deadlines_.erase(id, pending.deadline);
      pending.fail(Code::not_leader);
    }
  }

  const Duration timeout_;
  /// The host of the node that has joined over this link. Both ends keep to its beats.
  const core::cluster::HostId host_;
  const std::shared_ptr<core::shared_index::Neighbours> neighbours_;
  core::Time member_until_ = core::Time::min();
  Link link_;
  std::map<std::uint64_t, Pending> pending_;
  std::uint64_t last_id_ = heartbeat;
  core::Deadlines deadlines_;
  core::Time next_beat_;
  int silent_beats_ = 0;
};

template <class Remote>
struct PeerOf final : Peer {
  using Handle = messages::PeerActor<Remote>;
  using Peer::Peer;
};

}  // namespace

messages::LeaderPeer spawn_leader_peer(caf::actor_system& system, Duration timeout,
                                       core::cluster::HostId host,
                                       std::shared_ptr<core::shared_index::Neighbours> neighbours) {
  return spawn<PeerOf<messages::RemoteLeader>>(system, Placement::scheduler, timeout, host,
                                               std::move(neighbours));
}

messages::NodePeer spawn_node_peer(caf::actor_system& system, Duration timeout,
                                   core::cluster::HostId host) {
  return spawn<PeerOf<messages::RemoteNode>>(system, Placement::scheduler, timeout, host, nullptr);
}

}  // namespace kvactor::actors
