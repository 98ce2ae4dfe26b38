#include <algorithm>

#include "actors/actor.hpp"
#include "core/limits.hpp"
#include "core/sessions.hpp"

namespace kvactor::actors {
namespace {

using messages::codes_of;
using messages::items_of;
using messages::make;
using messages::outcome;

pb::Outcome ended() {
  return outcome(core::explained(Code::session_ended));
}

/// Owns the write sessions of one cache. However a session closes, every reservation and lease that
/// it had is published or given back from here.
class Session final : public Actor<messages::SessionActor> {
 public:
  Session(caf::actor_config& config, std::size_t max_sessions,
          messages::MetaLookupActor meta_lookup, messages::StorageActor storage)
      : Actor(config, "session"),
        meta_lookup_(std::move(meta_lookup)),
        storage_(std::move(storage)),
        sessions_(max_sessions) {}

 private:
  /// A closed session that is being settled, one bounded message at a time.
  struct Closing {
    pb::Context context;
    core::Sessions::Remains remains;
    std::optional<Reply<>> answer;
  };

  behavior_type make_behavior() override {
    return {
        [this](const pb::Begin& request) { return begin(request); },
        [this](const pb::Claim& request) {
          const auto codes = sessions_.claim(request.write(), items_of(request));
          return codes ? outcome(*codes) : ended();
        },
        [this](const pb::Filled& request) { return filled(request); },
        [this](const pb::Finish& request) { return finish(request); },
        [this](const pb::Abort& request) { abort(request.context(), request.write()); },
        [this](const pb::Outdated& notice) {
          for (const auto write : sessions_.counted_before(notice.epoch()))
            abort(notice.context(), write);
        },
        [this](messages::Tick) { expire(); },
    };
  }

  Reply<>::Promise begin(const pb::Begin& request) {
    const Reply<> answer = reply();
    const core::WriteId write = request.write();
    if (const Status status =
            request.has_open() ? open(write, request.epoch(), request.open()) : Status();
        !status) {
      answer(outcome(status));
    } else if (!sessions_.add(write, items_of(request))) {
      answer(ended());
    } else {
      auto reserve = make<pb::Reserve>(request.context());
      reserve.set_items(request.items());
      reserve.set_write(write);
      reserve.set_epoch(request.epoch());
      ask(meta_lookup_, std::move(reserve), [this, answer, write](pb::Outcome& reserved) {
        answer(sessions_.record(write, codes_of(reserved)) ? std::move(reserved) : ended());
      });
    }
    return Reply<>::later();
  }

  Status open(core::WriteId write, std::uint64_t epoch, const pb::Begin::Open& request) {
    const auto counted =
        request.counted_items() == 0 ? std::nullopt : std::optional(request.counted_items());
    Status status = sessions_.open(
        write, epoch, core::deadline_after(now(), Duration(request.expiry_ns())), counted);
    rearm();
    return status;
  }

  Reply<>::Promise filled(const pb::Filled& request) {
    const Reply<> answer = reply();
    const auto filled =
        sessions_.fill(request.write(), request.lease(), items_of(request), request.keep());
    if (!filled) {
      release(request.context(), request.lease());
      answer(ended());
    } else if (request.keep()) {
      auto park = make<pb::Park>(request.context());
      park.set_lease(request.lease());
      caf::anon_send(storage_, std::move(park));
      answer(outcome(filled->codes));
    } else {
      commit(request.context(), request.write(), *filled,
             [answer](pb::Outcome& committed) { answer(std::move(committed)); });
    }
    return Reply<>::later();
  }

  Reply<>::Promise finish(const pb::Finish& request) {
    const std::vector<bool> skip(request.skip().begin(), request.skip().end());
    if (auto remains = sessions_.finish(request.write(), skip.size(), skip)) {
      settle(std::make_shared<Closing>(Closing{request.context(), std::move(*remains), reply()}));
    } else {
      reply()(ended());
    }
    return Reply<>::later();
  }

  void abort(const pb::Context& context, core::WriteId write) {
    auto remains = sessions_.abort(write);
    if (!remains) return;
    for (const auto& filled : std::exchange(remains->filled, {})) release(context, filled.lease);
    settle(std::make_shared<Closing>(Closing{context, std::move(*remains), std::nullopt}));
  }

  void expire() {
    for (const core::WriteId write : sessions_.take_expired(now())) abort({}, write);
    rearm();
  }

  void settle(const std::shared_ptr<Closing>& closing) {
    core::Sessions::Remains& remains = closing->remains;
    if (!remains.unused.empty()) {
      const std::size_t count = std::min(remains.unused.size(), core::batch_items);
      auto unreserve = make<pb::Unreserve>(closing->context, std::span(remains.unused).last(count));
      unreserve.set_write(remains.write);
      remains.unused.resize(remains.unused.size() - count);
      ask(meta_lookup_, std::move(unreserve), [this, closing](pb::Outcome&) { settle(closing); });
    } else if (!remains.filled.empty()) {
      commit(closing->context, remains.write, remains.filled.front(),
             [this, closing](pb::Outcome& committed) {
               auto& filled = closing->remains.filled;
               std::vector<Code> codes = codes_of(committed);
               codes.resize(filled.front().items.size(), Code::internal_error);
               closing->remains.tally.record(filled.front().items, codes);
               filled.pop_front();
               settle(closing);
             });
    } else if (closing->answer) {
      (*closing->answer)(outcome(remains.tally.codes()));
    }
  }

  void commit(const pb::Context& context, core::WriteId write, const core::Sessions::Filled& filled,
              std::function<void(pb::Outcome&)> then) {
    auto request = make<pb::Commit>(context, filled.items);
    request.set_write(write);
    request.set_lease(filled.lease);
    request.set_codes(messages::pack(filled.codes));
    ask(meta_lookup_, std::move(request), std::move(then));
  }

  void release(const pb::Context& context, core::LeaseId lease) {
    auto request = make<pb::Release>(context);
    request.set_lease(lease);
    caf::anon_send(storage_, std::move(request));
  }

  void rearm() {
    if (const auto when = sessions_.rearm(now())) {
      scheduled_anon_send(handle(), *when, messages::Tick{});
    }
  }

  messages::MetaLookupActor meta_lookup_;
  messages::StorageActor storage_;
  core::Sessions sessions_;
};

}  // namespace

messages::SessionActor spawn_session(caf::actor_system& system, std::size_t max_sessions,
                                     messages::MetaLookupActor meta_lookup,
                                     messages::StorageActor storage) {
  return system.spawn<Session>(max_sessions, std::move(meta_lookup), std::move(storage));
}

}  // namespace kvactor::actors
