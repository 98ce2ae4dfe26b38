#include <map>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/model/tally.hpp"

namespace kvactor::actors {
namespace {

/// A link with more unanswered requests is given up.
constexpr std::size_t max_pending = 16'384;

/// One end of a link. It passes requests to the remote actor and sees that each is answered, which
/// CAF does not: by that actor, at the end of its context's time, or with `not_leader` when the
/// link is lost. Without a link, they fail at once.
///
/// It is also the only actor that the other end hears from, so that CAF keeps a proxy for no other.
template <class Remote>
class Peer final : public Actor<messages::PeerActor<Remote>> {
  using Base = Actor<messages::PeerActor<Remote>>;
  using Behavior = typename Base::behavior_type;

 public:
  Peer(caf::actor_config& config, Duration timeout) : Base(config, "peer"), timeout_(timeout) {}

 private:
  static constexpr std::uint64_t heartbeat = 0;

  struct Pending {
    /// Nothing once its time is up.
    std::optional<Reply<>> answer;
    core::Time deadline;
  };

  /// When a message from the network wakes such an actor, the multiplexer's thread takes its turn.
  /// Waking another thread would take longer than the turn does.
  [[nodiscard]] caf::resumable::subtype_t subtype() const override {
    return caf::resumable::io_actor;
  }

  Behavior make_behavior() override {
    this->set_down_handler([this](caf::down_msg& down) {
      if (link_.remote && down.source == link_.remote.address()) lose();
    });
    return behavior_for(link_.remote);
  }

  template <class... Signatures>
  Behavior behavior_for(const caf::typed_actor<Signatures...>& /*remote*/) {
    return {
        forwarder(static_cast<Signatures*>(nullptr))...,
        [this](messages::Connect<Remote>& link) { connect(std::move(link)); },
        [this](messages::Disconnect) { disconnect(); },
        [this](messages::Tick) { expire(); },
    };
  }

  template <class... Parts, class Answer>
  auto forwarder(caf::typed_mpi<caf::detail::type_list<Parts...>, Answer>* /*signature*/) {
    return [this](Parts&... parts) {
      forward(this->reply(), std::move(parts)...);
      return Reply<>::later();
    };
  }

  void on_exit() override { disconnect(); }

  template <class Request, class... Rest>
  void forward(std::optional<Reply<>> answer, Request request, Rest... rest) {
    if (pending_.size() == max_pending) lose();
    if (!link_.remote) {
      if (answer) (*answer)(messages::outcome(core::explained(Code::unreachable)));
      return;
    }
    request.mutable_context()->mutable_address()->set_link(link_.link);
    const std::uint64_t id = remember(std::move(answer), messages::remaining(request.context()));
    const messages::CodeCount count = messages::code_count_for(request);
    this->request(link_.remote, caf::infinite, std::move(request), std::move(rest)...)
        .then(
            [this, id, count](pb::Outcome& outcome) {
              answered(id, count.admits(outcome) ? std::move(outcome) : messages::malformed());
            },
            [this](caf::error&) { lose(); });
  }

  /// A context without time has no deadline.
  std::uint64_t remember(std::optional<Reply<>> answer, Duration patience) {
    const core::Time deadline = core::deadline_after(this->now(), patience);
    pending_.emplace(++last_id_, Pending{std::move(answer), deadline});
    if (patience != Duration::zero()) {
      deadlines_.add(last_id_, deadline);
      this->arm(deadlines_);
    }
    return last_id_;
  }

  void answered(std::uint64_t id, pb::Outcome outcome) {
    silent_beats_ = 0;
    const auto ended = pending_.extract(id);
    deadlines_.erase(id, ended.mapped().deadline);
    if (messages::status_of(outcome).code() == Code::not_leader) lose();
    if (const auto& answer = ended.mapped().answer) (*answer)(std::move(outcome));
  }

  void expire() {
    for (const std::uint64_t id : deadlines_.take_due(this->now())) {
      if (id == heartbeat) {
        beat();
      } else if (const auto late = pending_.find(id); late != pending_.end()) {
        if (const auto answer = std::exchange(late->second.answer, std::nullopt)) {
          (*answer)(messages::outcome(core::explained(Code::sdk_timeout)));
        }
      }
    }
    this->arm(deadlines_);
  }

  /// It counts beats and not time, so that a node that was itself frozen blames nobody.
  void beat() {
    if (++silent_beats_ == beats_per_timeout) {
      lose();
      return;
    }
    forward(std::nullopt, pb::Ping());
    if (link_.remote) expect_beat();
  }

  void expect_beat() {
    deadlines_.add(heartbeat, next_beat_ = this->now() + timeout_ / beats_per_timeout);
    this->arm(deadlines_);
  }

  void connect(messages::Connect<Remote> link) {
    disconnect();
    link_ = std::move(link);
    silent_beats_ = 0;
    this->monitor(link_.remote);
    if (link_.remote->node() != this->node()) expect_beat();
  }

  void lose() {
    if (link_.lost) link_.lost(silent_beats_ >= beats_per_timeout / 2);
    disconnect();
  }

  void disconnect() {
    if (!link_.remote) return;
    this->demonitor(link_.remote.address());
    link_ = {};
    this->forget_requests();
    deadlines_.erase(heartbeat, next_beat_);
    for (const auto& [id, pending] : std::exchange(pending_, {})) {
      deadlines_.erase(id, pending.deadline);
      if (pending.answer) (*pending.answer)(messages::outcome(core::explained(Code::not_leader)));
    }
  }

  const Duration timeout_;
  messages::Connect<Remote> link_;
  std::map<std::uint64_t, Pending> pending_;
  std::uint64_t last_id_ = heartbeat;
  core::Deadlines deadlines_;
  core::Time next_beat_;
  int silent_beats_ = 0;
};

}  // namespace

messages::LeaderPeer spawn_leader_peer(caf::actor_system& system, Duration timeout) {
  return system.spawn<Peer<messages::RemoteLeader>>(timeout);
}

messages::NodePeer spawn_node_peer(caf::actor_system& system, Duration timeout) {
  return system.spawn<Peer<messages::RemoteNode>>(timeout);
}

}  // namespace kvactor::actors
