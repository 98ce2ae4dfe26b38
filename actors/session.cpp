#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/write/sessions.hpp"

namespace kvactor::actors {
namespace {

using core::Sessions;
using core::cluster::NodeId;
using messages::codes_of;
using messages::codes_reply;
using messages::items_of;
using messages::make;
using WithCodes = std::function<void(pb::Codes&)>;

pb::Codes ended() {
  return messages::status_reply<pb::Codes>(core::explained(Code::session_ended));
}

/// Owns the write sessions that were begun on one node, for one cache. However a session closes,
/// every reservation and lease that it had is published or given back from here.
///
/// Slots on another node are in a branch: a session of that node's, which this one finishes or
/// aborts, and which expires by itself if neither comes.
class Session final : public Actor<messages::SessionActor> {
 public:
  Session(caf::actor_config& config, SessionSetup setup)
      : Actor(config, "session"),
        meta_lookup_(std::move(setup.meta_lookup)),
        storage_(std::move(setup.storage)),
        member_(std::move(setup.member)),
        identity_(setup.identity),
        sessions_(setup.max_sessions) {}

  void on(const pb::Begin& request, const Reply<pb::Codes>& answer) {
    expire_overdue();
    Status status;
    if (request.has_open()) {
      const std::uint64_t items = request.open().counted_items();
      status = open(request.write(),
                    {request.epoch(), after(request.open().expiry_ns()),
                     items == 0 ? std::nullopt : std::optional(items), 0, request.is_local()});
    }
    if (!status) return answer.fail(status);
    reserve(request.context(), request.write(), items_of(request), answer);
  }

  void on(const pb::Claim& request, const Reply<pb::Claimed>& answer) {
    expire_overdue();
    const Result<std::vector<Code>> codes = sessions_.claim(request.write(), items_of(request));
    if (!codes) return answer.fail(codes.status());
    auto claimed = codes_reply<pb::Claimed>(*codes);
    claimed.set_expiry_ns((sessions_.terms(request.write())->expiry - now()).count());
    answer(std::move(claimed));
  }

  void on(const pb::Filled& request, const Reply<pb::Codes>& answer) {
    expire_overdue();
    if (request.root() != 0 && request.root() != member_->profile.id) {
      return branch(request, answer);
    }
    const Sessions::Filled offered{request.lease(),
                                   messages::unpack<core::Item>(request.items()),
                                   {},
                                   messages::sender_of(request).node()};
    const auto filled = fill(request.write(), offered, request.keep());
    if (!filled) {
      answer.fail(filled.status());
    } else if (request.keep()) {
      answer(codes_reply(filled->codes));
    } else {
      commit(request.context(), request.write(), sessions_.terms(request.write())->is_copy(),
             *filled, answer);
    }
  }

  void on(const pb::Finish& request, const Reply<pb::Codes>& answer) {
    expire_overdue();
    const std::vector<bool> skip(request.skip().begin(), request.skip().end());
    auto remains = sessions_.finish(request.write(), skip.size(), skip);
    if (!remains) return answer.fail(Code::session_ended);
    settle(std::make_shared<Closing>(Closing{request.context(), *std::move(remains), answer}));
  }

  void on(const pb::Abort& request) { abort(request.write()); }

  void on(const pb::Outdated& notice) {
    for (const auto write : sessions_.counted_before(notice.epoch())) abort(write);
  }

  void on(const pb::Orphaned& notice) {
    for (const auto write : sessions_.branches_of(notice.root())) abort(write);
  }

  void on(messages::Tick) { expire(); }

 private:
  /// A closed session that is being settled, one bounded message at a time.
  struct Closing {
    pb::Context context;
    Sessions::Remains remains;

    std::optional<Reply<pb::Codes>> answer;
  };

  core::Time after(std::int64_t expiry_ns) {
    return core::deadline_after(now(), Duration(expiry_ns));
  }

  Status open(core::WriteId write, const Sessions::Terms& terms) {
    Status status = sessions_.open(write, terms);
    rearm();
    return status;
  }

  void reserve(const pb::Context& context, core::WriteId write, std::span<const core::Item> items,
               const WithCodes& then) {
    if (!sessions_.add(write, items)) {
      pb::Codes none = ended();
      return then(none);
    }
    const Sessions::Terms& terms = *sessions_.terms(write);
    auto reserve = make<pb::Reserve>(context, items);
    reserve.set_write(write);
    reserve.set_epoch(terms.epoch);
    reserve.set_expiry_ns((terms.expiry - now()).count());
    reserve.set_is_local(terms.is_local);
    ask(meta_lookup_, std::move(reserve), [this, then, write](pb::Codes& reserved) {
      if (!sessions_.record(write, codes_of(reserved))) reserved = ended();
      then(reserved);
    });
  }

  /// If the lease is on this node, the session owns it afterwards, or has released it.
  Result<Sessions::Filled> fill(core::WriteId write, const Sessions::Filled& offered, bool keep) {
    auto filled = sessions_.fill(write, offered, keep);
    if (offered.holder != 0) return filled;
    if (!filled) {
      release(offered);
    } else if (keep) {
      pb::Park park;
      park.set_lease(offered.lease);
      tell(storage_, std::move(park));
    }
    return filled;
  }

  /// Keeps slots of this node in a branch, for a session on another node, and tells that session.
  void branch(const pb::Filled& request, const Reply<pb::Codes>& answer) {
    const core::WriteId write = request.lease();
    const Sessions::Filled offered{write, messages::unpack<core::Item>(request.items()), {}};
    const Status status = open(write, {request.epoch(), after(request.expiry_ns()),
                                       offered.items.size(), request.root(), true});
    if (!status) {
      release(offered);
      return answer.fail(status);
    }
    const auto conclude = [this, write, answer](pb::Codes& told) {
      // A root that has not answered may have taken the slots all the same, and finish them.
      if (told.code() != 0 && messages::status_of(told).code() != Code::sdk_timeout) abort(write);
      answer(std::move(told));
    };
    reserve(request.context(), write, offered.items, [=, this](pb::Codes& reserved) {
      if (!fill(write, offered, true) || reserved.code() != 0) return conclude(reserved);
      pb::Filled notice = request;
      *notice.mutable_context() = to(request.root(), request.context());
      ask(member_->leader, std::move(notice), conclude);
    });
  }

  void abort(core::WriteId write) {
    auto remains = sessions_.abort(write);
    if (!remains) return;
    for (const auto& filled : std::exchange(remains->filled, {})) release(filled);
    settle(std::make_shared<Closing>(Closing{{}, *std::move(remains), std::nullopt}));
  }

  /// After the process was frozen, requests may come before the tick that is overdue.
  void expire_overdue() {
    if (sessions_.has_expired(now())) expire();
  }

  void expire() {
    for (const core::WriteId write : sessions_.take_expired(now())) abort(write);
    rearm();
  }

  /// Releases the unused reservations, commits the filled slots, and then replies.
  void settle(const std::shared_ptr<Closing>& closing) {
    Sessions::Remains& remains = closing->remains;
    if (!remains.unused.empty()) {
      auto unreserve = make<pb::Unreserve>(closing->context, remains.take_unused());
      unreserve.set_write(remains.write);
      unreserve.set_is_local(remains.is_local);
      ask(meta_lookup_, std::move(unreserve), [this, closing](pb::Done&) { settle(closing); });
    } else if (!remains.filled.empty()) {
      commit(closing->context, remains.write, remains.is_copy, remains.filled.front(),
             [this, closing](pb::Codes& committed) {
               closing->remains.committed(codes_of(committed));
               settle(closing);
             });
    } else if (closing->answer) {
      (*closing->answer)(codes_reply(remains.tally.codes()));
    }
  }

  void commit(const pb::Context& context, core::WriteId write, bool is_copy,
              const Sessions::Filled& filled, const WithCodes& then) {
    if (filled.holder != 0) {
      auto check = make<pb::Check>(context, filled.items);
      check.set_write(write);
      ask(meta_lookup_, std::move(check), [=, this](pb::Codes& checked) {
        finish_branch(context, write, core::voided_by(filled, codes_of(checked)), then);
      });
      return;
    }
    auto request = make<pb::Commit>(context, filled.items);
    request.set_write(write);
    request.set_lease(filled.lease);
    request.set_is_copy(is_copy);
    request.set_codes(messages::pack(filled.codes));
    ask(meta_lookup_, std::move(request), then);
  }

  void finish_branch(const pb::Context& context, core::WriteId write,
                     const Sessions::Filled& filled, const WithCodes& then) {
    const core::BranchEnd end = core::end_of_branch(filled);
    auto finish = make<pb::Finish>(to(filled.holder, context));
    finish.set_write(filled.lease);
    for (const bool skip : end.skip) finish.add_skip(skip);
    auto unreserve = make<pb::Unreserve>({}, end.reserved);
    unreserve.set_write(write);
    ask(member_->leader, std::move(finish), [=, this](pb::Codes& finished) {
      const std::vector<Code> codes =
          core::codes_after_branch(filled, messages::code_in(finished), codes_of(finished));
      ask(meta_lookup_, unreserve,
          [then, result = codes_reply(codes)](pb::Done&) mutable { then(result); });
    });
  }

  void release(const Sessions::Filled& filled) {
    if (filled.holder == 0) {
      tell(storage_, messages::release_of(filled.lease));
    } else {
      tell(member_->leader, messages::abort_of(filled.lease, to(filled.holder, {})));
    }
  }

  [[nodiscard]] pb::Context to(NodeId node, const pb::Context& context) const {
    return messages::addressed(context, identity_, node);
  }

  void rearm() {
    if (const auto when = sessions_.rearm(now())) {
      tick_at(*when);
    }
  }

  messages::MetaLookupActor meta_lookup_;
  messages::StorageActor storage_;
  const MemberPointer member_;
  const Key identity_;
  Sessions sessions_;
};

}  // namespace

messages::SessionActor spawn_session(caf::actor_system& system, SessionSetup setup) {
  return spawn<Session>(system, Placement::scheduler, std::move(setup));
}

}  // namespace kvactor::actors
