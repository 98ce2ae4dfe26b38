#include "actors/cluster/follower.hpp"
#include "actors/store/lookups.hpp"
#include "actors/transfer/use_reports.hpp"
#include "core/cluster/recent_matches.hpp"
#include "core/model/tally.hpp"

namespace kvactor::actors {
namespace {

using messages::codes_of;
using messages::codes_reply;
using messages::items_of;
using messages::make;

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

/// Spreads the holders of the items that this node lacks over all items. Its own get no holder.
core::cluster::ChosenHolders among_all(core::cluster::ChosenHolders holders,
                                       std::span<const Code> own) {
  const std::vector<std::uint32_t> choices = holders.choices(own.size());
  holders.runs.clear();
  auto next = choices.begin();
  for (const Code code : own) holders.add(code == Code::ok ? 0 : *next++);
  return holders;
}

/// The meta lookup actor of a node in a cluster. It answers from its own directory where that is
/// enough, and asks the leader about the rest. If the leader does not reply, its own answer stands.
class MemberLookup final : public Actor<messages::MemberLookupActor> {
 public:
  MemberLookup(caf::actor_config& config, LookupSetup setup, MemberPointer member,
               const Key& identity, std::vector<std::uint64_t> part_bytes, std::string spec_text,
               core::cluster::History history, std::shared_ptr<messages::NeighbourReads> reads)
      : Actor(config, "meta_lookup"),
        local_(*this, std::move(setup)),
        member_(member),
        reads_(reads),
        follower_(*this, local_, std::move(member), identity, std::move(part_bytes),
                  std::move(spec_text), std::move(history), std::move(reads)) {}

  void on(pb::Match& query, const Reply<pb::Codes>& answer) {
    auto lookup = make<pb::Lookup>(query.context());
    lookup.set_stop_at_miss(query.query() == pb::Match::PREFIX);
    const auto kept = std::make_shared<pb::Match>(std::move(query));
    std::vector<Code> own(items_of(*kept).size(), Code::miss);
    if (local_.directory().size() != 0) own = local_.directory().match(items_of(*kept), false);
    const bool holds_any = std::ranges::find(own, Code::ok) != own.end();
    complete(std::move(lookup), true, items_of(*kept), std::move(own),
             [this, kept, answer, holds_any](const auto& parts, const pb::Holders& /*found*/) {
               local_.answer_match(*kept, parts, answer, holds_any);
             });
  }

  void on(pb::Inspect& query, const Reply<pb::Holders>& answer) {
    const auto kept = std::make_shared<pb::Inspect>(std::move(query));
    const std::vector<Code> own = local_.directory().inspect(items_of(*kept));
    complete(make<pb::Lookup>(kept->context()), false, items_of(*kept), own,
             [kept, answer, own](const auto& parts, const pb::Holders& found) {
               pb::Holders all =
                   messages::to_message(among_all(messages::from_message(found), own));
               all.set_codes(messages::pack(parts));
               all.set_in_store(found.in_store());
               answer(std::move(all));
             });
  }

  /// The leader passes it on to the other holders. Without a leader, only this node applies it.
  void on(pb::Retain& request, const Reply<pb::Codes>& answer) {
    local_.retain(request, [this, request, answer](pb::Codes& here) {
      if (here.code() != 0) return answer(std::move(here));
      follower_.ask_leader(request, [answer, codes = codes_of(here)](pb::Codes& there) mutable {
        core::add_successes(codes, codes_of(there));
        answer(codes_reply(codes));
      });
    });
  }

  void on(pb::Seek& query, const Reply<pb::Holders>& answer) {
    if (query.epoch() != local_.epoch()) return answer.fail(Code::voided);
    for (const core::cluster::NodeId failed : query.avoid()) recent_.forget(failed);
    const auto likely = query.may_guess() ? likely_holders(items_of(query)) : std::nullopt;
    if (!likely) return follower_.ask_leader(std::move(query), answer);
    pb::Holders guess = messages::to_message(*likely);
    guess.set_is_guess(true);
    answer(std::move(guess));
  }

  pb::Permitted on(const pb::Permit& request) { return follower_.permit(request); }

  void on(pb::FindHome& query, const Reply<pb::Holders>& answer) {
    follower_.once_able_to_store(query.context(), [=, this, began = now()]() mutable {
      const Duration left = messages::remaining(query.context()) - (now() - began);
      query.mutable_context()->set_remaining_ns(std::max<std::int64_t>(left.count(), 1));
      follower_.ask_leader(std::move(query), answer);
    });
  }

  void on(pb::Reserve& request, const Reply<pb::Codes>& answer) {
    pb::Codes here = local_.reserve(request);
    if (follower_.can_store()) return reserve_there(request, here, answer);
    follower_.once_able_to_store(request.context(), [=, this, began = now()]() mutable {
      // A write that has ended meanwhile would never release what it reserves at the leader.
      const std::vector<Code> held = local_.directory().check(request.write(), items_of(request));
      if (std::ranges::count(held, Code::ok) == 0) return answer(std::move(here));
      const auto less_the_wait = [waited = now() - began](std::int64_t time_ns) {
        return std::max<std::int64_t>(time_ns - waited.count(), 1);
      };
      request.mutable_context()->set_remaining_ns(less_the_wait(request.context().remaining_ns()));
      request.set_expiry_ns(less_the_wait(request.expiry_ns()));
      reserve_there(request, here, answer);
    });
  }

  /// A part counts as stored once every node can find it.
  void on(pb::Commit& request, const Reply<pb::Codes>& answer) {
    local_.commit(request, [this, request, answer](std::vector<Code> codes) {
      auto failed = make<pb::Unreserve>({}, those(items_of(request), codes, false));
      failed.set_write(request.write());
      if (!failed.items().empty()) follower_.tell_leader(std::move(failed));
      follower_.once_announced(request.context(),
                               [answer, codes = std::move(codes)] { answer(codes_reply(codes)); });
    });
  }

  void on(pb::Remove& request, const Reply<pb::Removed>& answer) {
    const Follower::Change change = follower_.begin_change(items_of(request));
    local_.remove(request.context(), items_of(request), [=, this](pb::Removed& here) {
      follower_.ask_leader(request, [=, this](pb::Removed& there) mutable {
        if (there.code() != 0) follower_.remove_later(items_of(request));
        follower_.end_change(change);
        std::vector<Code> codes = codes_of(here);
        core::add_successes(codes, codes_of(there));
        here.set_codes(messages::pack(codes));
        here.set_shortfall(there.code() == 0 ? there.shortfall() : no_leader);
        answer(std::move(here));
      });
    });
    follower_.announce();
  }

  void on(pb::Reset& request, const Reply<pb::NewEpoch>& answer) {
    const Follower::Change change = follower_.begin_change({});
    follower_.ask_leader(request,
                         [this, answer, change, context = request.context()](pb::NewEpoch& there) {
                           if (there.code() == 0 && local_.epoch() >= there.epoch()) {
                             follower_.end_change(change);
                             answer(std::move(there));
                             return;
                           }
                           follower_.reset_alone(context, [answer](pb::NewEpoch& here) {
                             here.set_shortfall(no_leader);
                             answer(std::move(here));
                           });
                           follower_.end_change(change);
                         });
  }

  void on(pb::FindStored& query, const Reply<pb::Codes>& answer) {
    follower_.is_attached() ? find_stored(std::move(query), answer) : answer({});
  }

  /// The leader's `Sync` applies it here too.
  void on(pb::ApplyMarkers& request, const Reply<pb::Applied>& answer) {
    follower_.ask_leader(std::move(request), answer);
  }

  void on(pb::Sync& sync, const Reply<>& answer) { follower_.follow(sync, answer); }

  void on(pb::Await& request, const Reply<>& answer) { follower_.await(request, answer); }

  pb::Codes on(const pb::Check& request) { return local_.check(request); }

  pb::Done on(pb::Unreserve& request) {
    release(request.write(), items_of(request));
    if (!request.is_local()) follower_.tell_leader(std::move(request));
    return {};
  }

  void on(const pb::Admit& request, const Reply<>& answer) { follower_.admit(request, answer); }

  void on(const pb::Evicted& notice) {
    local_.forget(notice);
    follower_.announce();
  }

  void on(messages::Linked link) { follower_.linked(link); }
  void on(messages::Used notice) { follower_.set_used(notice.is_used); }
  void on(messages::Tick) { follower_.tick(); }

 private:
  /// The multiplexer's thread takes this actor's turns, as it does a peer actor's.
  [[nodiscard]] subtype_t subtype() const override { return io_actor; }
  void on_exit() override { follower_.stop(); }

  /// Gets a code for each item, and the leader's answer.
  using Completed = std::function<void(const std::vector<Code>&, const pb::Holders&)>;

  /// Fills in what the leader and the store know of the items that this node does not hold. With
  /// `is_use`, the holders hear that the hits are about to be used. `then` must keep `items` alive.
  void complete(pb::Lookup lookup, bool is_use, std::span<const core::Item> items,
                std::vector<Code> codes, Completed then) {
    if (follower_.is_attached()) {
      const bool holds_any = std::ranges::find(codes, Code::ok) != codes.end();
      lookup.set_items(holds_any ? messages::pack(those(items, codes, false))
                                 : messages::pack(items));
    }
    if (lookup.items().empty()) {
      then(codes, {});
      return;
    }
    std::vector<core::Item> asked;
    if (is_use) asked = messages::unpack<core::Item>(lookup.items());
    const core::Time deadline = core::deadline_after(now(), messages::remaining(lookup.context()));
    follower_.ask_leader(std::move(lookup), [this, items, deadline, asked = std::move(asked),
                                             codes = std::move(codes),
                                             then = std::move(then)](pb::Holders& found) mutable {
      const std::vector<Code> others = codes_of(found);
      auto other = others.begin();
      for (Code& code : codes) {
        if (code == Code::ok || other == others.end()) continue;
        if (*other != Code::miss) code = *other;
        ++other;
      }
      add_from_store(deadline, items, std::move(codes), found, std::move(then));
      if (!asked.empty() && found.nodes_size() != 0)
        note_match(std::move(asked), messages::from_message(found));
    });
  }

  /// The node with the store answers from its index. It has half of the time that is left, so that
  /// the other hits do not depend on it.
  void add_from_store(core::Time deadline, std::span<const core::Item> items,
                      std::vector<Code> codes, const pb::Holders& found, Completed then) {
    if (!found.has_store_node() || std::ranges::count(codes, Code::ok) == std::ssize(codes)) {
      return then(codes, found);
    }
    const Duration time = std::max((deadline - now()) / 2, Duration(1));
    pb::FindStored query = query_for_misses(messages::context_for(time), items, codes);
    find_stored(std::move(query), [codes = std::move(codes), all = found,
                                   then = std::move(then)](pb::Codes& stored) mutable {
      all.set_in_store(add_store_hits(codes, stored));
      then(codes, all);
    });
  }

  void find_stored(pb::FindStored query, LocalLookup::Then<pb::Codes> then) {
    query.set_cache(local_.cache());
    if (local_.store()) return ask(local_.store(), std::move(query), std::move(then));
    follower_.ask_leader(std::move(query), std::move(then));
  }

  void note_match(std::vector<core::Item> items, core::cluster::ChosenHolders holders) {
    std::span<const core::Item> rest = items;
    for (const core::cluster::ChosenHolders::Run& run : holders.runs) {
      const auto hits = rest.first(std::min<std::size_t>(run.items, rest.size()));
      rest = rest.subspan(hits.size());
      if (hits.empty() || run.choice == 0 || run.choice > holders.nodes.size()) continue;
      const core::cluster::NodeId holder = holders.nodes[run.choice - 1].id;
      if (holder == member_->profile.id) continue;
      if (reads_->uses.add({core::Use::Kind::match, local_.cache(), hits, 0, holder})) {
        tick_at(now() + report_pause);
      }
    }
    if (member_->links) recent_.add(std::move(items), std::move(holders));
  }

  /// Holders on other hosts that a load can ask without the leader, if this node knows of any.
  [[nodiscard]] std::optional<core::cluster::ChosenHolders> likely_holders(
      std::span<const core::Item> items) const {
    if (!member_->links || !follower_.is_up_to_date()) return std::nullopt;
    std::optional<core::cluster::ChosenHolders> likely;
    // A node with a pool would reserve copies of blocks that may be nowhere, in the way of saves.
    if (auto pools = member_->pools->all(now(), 2); pools.size() == 1 && !member_->has_pool()) {
      likely = {std::move(pools), {{static_cast<std::uint32_t>(items.size()), 1}}};
    } else {
      likely = recent_.holders_of(items);
    }
    const auto is_usable = [this](const core::cluster::Profile& node) {
      return node.host != member_->profile.host && member_->pools->find(node.id, now());
    };
    return likely && std::ranges::all_of(likely->nodes, is_usable) ? likely : std::nullopt;
  }

  /// Without the leader, two nodes may both write a part. That costs only room.
  void reserve_there(pb::Reserve& request, pb::Codes& here, const Reply<pb::Codes>& answer) {
    std::vector<Code> codes = codes_of(here);
    if (request.is_local() || !follower_.is_attached() ||
        std::ranges::count(codes, Code::ok) == 0) {
      answer(std::move(here));
      return;
    }
    std::vector<core::Item> asked = those(items_of(request), codes, true);
    request.set_items(messages::pack(asked));
    const core::WriteId write = request.write();
    follower_.ask_leader(std::move(request), [this, answer, write, asked = std::move(asked),
                                              codes = std::move(codes)](pb::Codes& there) mutable {
      std::vector<Code> verdicts = codes_of(there);
      verdicts.resize(asked.size(), Code::ok);
      release(write, those(asked, verdicts, false));
      auto verdict = verdicts.begin();
      for (Code& code : codes) {
        if (code == Code::ok) code = *verdict++;
      }
      answer(codes_reply(codes));
    });
  }

  void release(core::WriteId write, std::span<const core::Item> items) {
    if (local_.directory().release(write, items)) follower_.announce();
  }

  static constexpr const char* no_leader = "the leader could not be reached";

  LocalLookup local_;
  MemberPointer member_;
  const std::shared_ptr<messages::NeighbourReads> reads_;
  Follower follower_;
  core::cluster::RecentMatches recent_;
};

}  // namespace

messages::MemberLookupActor spawn_member_lookup(caf::actor_system& system, LookupSetup setup,
                                                MemberPointer member, const Key& identity,
                                                std::vector<std::uint64_t> part_bytes,
                                                std::string spec_text,
                                                core::cluster::History history,
                                                std::shared_ptr<messages::NeighbourReads> reads) {
  return spawn<MemberLookup>(system, Placement::scheduler, std::move(setup), std::move(member),
                             identity, std::move(part_bytes), std::move(spec_text),
                             std::move(history), std::move(reads));
}

}  // namespace kvactor::actors
