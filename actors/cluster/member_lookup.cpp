#include "actors/cluster/follower.hpp"

namespace kvactor::actors {
namespace {

using messages::codes_of;
using messages::items_of;
using messages::make;
using messages::outcome;

/// The items whose code is, or is not, `ok`.
std::vector<core::Item> those(std::span<const core::Item> items, std::span<const Code> codes,
                              bool are_ok) {
  std::vector<core::Item> chosen;
  chosen.reserve(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    if ((codes[i] == Code::ok) == are_ok) chosen.push_back(items[i]);
  }
  return chosen;
}

/// The meta lookup actor of a node in a cluster. It answers from its own directory where that is
/// enough, asks the leader about the rest, and does without the leader's word if none comes.
class MemberLookup final : public Follower {
 public:
  template <class... Args>
  explicit MemberLookup(caf::actor_config& config, Args&&... args)
      : Follower(config, std::forward<Args>(args)...) {}

 private:
  template <class Request>
  auto answering() {
    return [this](Request& request) {
      serve(request, reply());
      return Reply<>::later();
    };
  }

  behavior_type make_behavior() override {
    return {
        answering<pb::Match>(),
        answering<pb::Inspect>(),
        answering<pb::Seek>(),
        answering<pb::Reserve>(),
        answering<pb::Commit>(),
        answering<pb::Remove>(),
        answering<pb::Reset>(),
        answering<pb::Sync>(),
        answering<pb::Await>(),
        [this](const pb::Check& request) { return check(request); },
        [this](pb::Unreserve& request) {
          directory_.release(request.write(), items_of(request));
          if (!request.is_local()) tell_leader(std::move(request));
          return pb::Outcome();
        },
        [this](const pb::Admit& request) {
          if (!may_lend()) return outcome(core::explained(Code::unreachable));
          return request.epoch() == epoch() ? pb::Outcome()
                                            : outcome(core::explained(Code::voided));
        },
        [this](const pb::Evicted& notice) {
          forget(notice);
          announce();
        },
        [this](messages::Linked link) { linked(link.state); },
        [this](messages::Used notice) { set_used(notice.is_used); },
        [this](messages::Tick) { tick(); },
    };
  }

  void serve(pb::Sync& sync, const Reply<>& answer) { follow(sync, answer); }
  void serve(pb::Await& request, const Reply<>& answer) { await(request, answer); }

  void serve(pb::Match& query, const Reply<>& answer) {
    auto lookup = make<pb::Lookup>(query.context());
    lookup.set_stop_at_miss(query.query() == pb::Match::PREFIX);
    lookup.set_is_use(true);
    const auto kept = std::make_shared<pb::Match>(std::move(query));
    std::vector<Code> own(items_of(*kept).size(), Code::miss);
    if (directory_.size() != 0) own = directory_.match(items_of(*kept), false);
    const bool holds_any = std::ranges::find(own, Code::ok) != own.end();
    complete(std::move(lookup), items_of(*kept), std::move(own),
             [this, kept, answer, holds_any](const auto& parts) {
               answer_match(*kept, parts, answer, holds_any);
             });
  }

  void serve(pb::Inspect& query, const Reply<>& answer) {
    complete(make<pb::Lookup>(query.context()), items_of(query),
             directory_.inspect(items_of(query)),
             [answer](const auto& parts) { answer(outcome(parts)); });
  }

  /// Fills in what the leader knows of the items that this node does not hold.
  void complete(pb::Lookup lookup, std::span<const core::Item> items, std::vector<Code> codes,
                std::function<void(const std::vector<Code>&)> then) {
    if (is_attached()) {
      const bool holds_any = std::ranges::find(codes, Code::ok) != codes.end();
      lookup.set_items(holds_any ? messages::pack(those(items, codes, false))
                                 : messages::pack(items));
    }
    if (lookup.items().empty()) {
      then(codes);
      return;
    }
    ask_leader(std::move(lookup),
               [codes = std::move(codes), then = std::move(then)](pb::Outcome& found) mutable {
                 const std::vector<Code> others = codes_of(found);
                 auto other = others.begin();
                 for (Code& code : codes) {
                   if (code == Code::ok || other == others.end()) continue;
                   if (*other != Code::miss) code = *other;
                   ++other;
                 }
                 then(codes);
               });
  }

  void serve(pb::Seek& query, const Reply<>& answer) {
    if (query.epoch() != epoch()) {
      answer(outcome(core::explained(Code::voided)));

    } else {
      ask_leader(std::move(query), answer);
    }
  }

  void serve(pb::Reserve& request, const Reply<>& answer) {
    pb::Outcome here = reserve_here(request);
    if (can_store()) return reserve_there(request, here, answer);
    once_able_to_store(request.context(), [=, this, began = now()]() mutable {
      // A write that has ended meanwhile would never release what it reserves at the leader.
      const std::vector<Code> held = directory_.check(request.write(), items_of(request));
      if (std::ranges::count(held, Code::ok) == 0) return answer(std::move(here));
      const auto less_the_wait = [waited = now() - began](std::int64_t time_ns) {
        return std::max<std::int64_t>(time_ns - waited.count(), 1);
      };
      request.mutable_context()->set_remaining_ns(less_the_wait(request.context().remaining_ns()));
      request.set_expiry_ns(less_the_wait(request.expiry_ns()));
      reserve_there(request, here, answer);
    });
  }

  /// Without the leader, two nodes may both write a part. That costs only room.
  void reserve_there(pb::Reserve& request, pb::Outcome& here, const Reply<>& answer) {
    std::vector<Code> codes = codes_of(here);
    if (request.is_local() || !is_attached() || std::ranges::count(codes, Code::ok) == 0) {
      answer(std::move(here));
      return;
    }
    std::vector<core::Item> asked = those(items_of(request), codes, true);
    request.set_items(messages::pack(asked));
    const core::WriteId write = request.write();
    ask_leader(std::move(request), [this, answer, write, asked = std::move(asked),
                                    codes = std::move(codes)](pb::Outcome& there) mutable {
      std::vector<Code> verdicts = codes_of(there);
      verdicts.resize(asked.size(), Code::ok);
      directory_.release(write, those(asked, verdicts, false));
      auto verdict = verdicts.begin();
      for (Code& code : codes) {
        if (code == Code::ok) code = *verdict++;
      }
      answer(outcome(codes));
    });
  }

  /// A part counts as stored once every node can find it.
  void serve(pb::Commit& request, const Reply<>& answer) {
    commit_here(request, [this, request, answer](std::vector<Code> codes) {
      auto failed = make<pb::Unreserve>({}, those(items_of(request), codes, false));
      failed.set_write(request.write());
      if (!failed.items().empty()) tell_leader(std::move(failed));
      once_announced(request.context(),
                     [answer, codes = std::move(codes)] { answer(outcome(codes)); });
    });
  }

  void serve(pb::Remove& request, const Reply<>& answer) {
    remove_here(request.context(), items_of(request), [this, request, answer](pb::Outcome& here) {
      ask_leader(request, [this, request, answer, here](pb::Outcome& there) mutable {
        if (there.code() != 0) remove_later(items_of(request));
        std::vector<Code> codes = codes_of(here);
        const std::vector<Code> others = codes_of(there);
        for (std::size_t i = 0; i < std::min(codes.size(), others.size()); ++i) {
          if (others[i] == Code::ok) codes[i] = Code::ok;
        }
        here.set_codes(messages::pack(codes));
        here.set_shortfall(there.code() == 0 ? there.shortfall() : no_leader);
        answer(std::move(here));
      });
    });
    announce();
  }

  void serve(pb::Reset& request, const Reply<>& answer) {
    ask_leader(request, [this, answer, context = request.context()](pb::Outcome& there) {
      if (there.code() == 0 && epoch() >= there.epoch()) {
        answer(std::move(there));
        return;
      }
      reset_alone(context, [answer](pb::Outcome& here) {
        here.set_shortfall(no_leader);
        answer(std::move(here));
      });
    });
  }

  static constexpr const char* no_leader = "the leader could not be reached";
};

}  // namespace

messages::MemberLookupActor spawn_member_lookup(caf::actor_system& system, LookupSetup setup,
                                                MemberPointer member, const Key& identity,
                                                std::vector<std::uint64_t> part_bytes,
                                                core::cluster::History history) {
  return system.spawn<MemberLookup>(std::move(setup), std::move(member), identity,
                                    std::move(part_bytes), std::move(history));
}

}  // namespace kvactor::actors
