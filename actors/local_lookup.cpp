#include "actors/local_lookup.hpp"

#include <set>
#include <utility>

#include "actors/transfer/use_reports.hpp"
#include "core/index/match.hpp"

namespace kvactor::actors {
namespace {

using messages::codes_reply;
using messages::items_of;

Query query_of(const pb::Match& request) {
  if (request.query() == pb::Match::PREFIX) return Query::prefix();
  if (request.query() == pb::Match::BATCH) return Query::batch();
  return Query::sliding_window(request.window_blocks());
}

}  // namespace

LocalLookup::LocalLookup(ActorBase& actor, LookupSetup setup)
    : actor_(actor),
      cache_(setup.cache),
      storage_(std::move(setup.storage)),
      store_(std::move(setup.store)),
      uses_(std::move(setup.uses)),
      directory_(std::move(*setup.directory)),
      epoch_(std::move(setup.epoch)) {}

void LocalLookup::answer_match(const pb::Match& request, std::span<const Code> parts,
                               const Reply<pb::Codes>& reply, bool holds_any) {
  const std::vector<Code> codes = core::match(items_of(request), parts, request.first_block(),
                                              request.end_block(), query_of(request));
  if (holds_any) {
    report_use(storage_, *uses_,
               {core::Use::Kind::match, cache_,
                core::hits_in(items_of(request), request.first_block(), codes)});
  }
  reply(codes_reply(codes));
}

pb::Codes LocalLookup::reserve(const pb::Reserve& request) {
  if (request.epoch() != epoch())
    return messages::status_reply<pb::Codes>(core::explained(Code::voided));
  const std::vector<Code> codes = directory_.reserve(request.write(), items_of(request));
  if (!request.is_local()) offer_to_store(items_of(request), codes, Code::already_stored, false);
  return codes_reply(codes);
}

void LocalLookup::offer_to_store(std::span<const core::Item> items, std::span<const Code> codes,
                                 Code wanted, bool are_new) const {
  if (!store_) return;
  messages::Upload notice{cache_, {}, are_new};
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (codes[i] == wanted) notice.items.push_back(items[i]);
  }
  if (!notice.items.empty()) tell(store_, std::move(notice));
}

pb::Codes LocalLookup::check(const pb::Check& request) {
  return codes_reply(directory_.check(request.write(), items_of(request)));
}

void LocalLookup::forget(const pb::Evicted& notice) {
  directory_.forget(messages::unpack<core::Written>(notice.written()));
  if (!notice.found().empty() && notice.epoch() == epoch())
    adopt(messages::unpack<core::Written>(notice.found()));
}

/// Storage has found these before it heard of the removals that are still on their way to it.
void LocalLookup::adopt(std::vector<core::Written> found) {
  std::set<std::pair<Key, std::uint64_t>> removed;
  for (const std::vector<core::Item>& items : removing_) {
    if (items.empty()) return;
    for (const core::Item& item : items) removed.emplace(item.key, item.part);
  }
  std::erase_if(found, [&](const core::Written& each) {
    return removed.contains({each.key, each.part});
  });
  directory_.adopt(found);
}

void LocalLookup::begin_purge() {
  pb::Drop drop;
  drop.set_begins_purge(true);
  const auto listed = removing_.emplace(removing_.end());
  apply<pb::Drop, pb::Done>(std::move(drop), {},
                            [this, listed](pb::Done&) { removing_.erase(listed); });
}

void LocalLookup::retain(pb::Retain request, Then<pb::Codes> then) {
  // A node without a pool has nothing in its directory.
  if (directory_.size() == 0) {
    pb::Codes misses = codes_reply(std::vector(items_of(request).size(), Code::miss));
    return then(misses);
  }
  request.set_cache(cache_);
  actor_.ask(storage_, std::move(request), std::move(then));
}

void LocalLookup::commit(const pb::Commit& request, std::function<void(std::vector<Code>)> then) {
  auto items = messages::unpack<core::Item>(request.items());
  std::vector<Code> codes = messages::codes_of(request);
  directory_.confirm(request.write(), items, codes);

  auto publish = messages::make<pb::Publish>(request.context());
  publish.set_write(request.write());
  publish.set_lease(request.lease());
  publish.set_codes(messages::pack(codes));
  actor_.ask(storage_, std::move(publish),
             [this, then = std::move(then), write = request.write(), items = std::move(items),
              is_copy = request.is_copy(), offered = std::move(codes)](const pb::Codes& published) {
               std::vector<Code> stored = messages::codes_of(published);
               stored.resize(items.size(), Code::internal_error);
               directory_.settle(write, items, offered, stored);
               offer_to_store(items, stored, Code::ok, !is_copy);
               then(std::move(stored));
             });
}

template <class Change, class Answer>
void LocalLookup::apply(Change change, Answer success, Then<Answer> then) {
  change.set_cache(cache_);
  actor_.ask(
      storage_, std::move(change),
      [then = std::move(then), answer = std::move(success)](const pb::Done& applied) mutable {
        const Status status = messages::status_of(applied);
        if (!status) answer = messages::status_reply<Answer>(status);
        if (then) then(answer);
      });
}

void LocalLookup::remove(const pb::Context& context, std::span<const core::Item> items,
                         Then<pb::Removed> then) {
  auto removed = codes_reply<pb::Removed>(directory_.remove(items));
  if (!items.empty()) {
    const auto listed = removing_.emplace(removing_.end(), items.begin(), items.end());
    then = [this, listed, then = std::move(then)](pb::Removed& answer) {
      removing_.erase(listed);
      if (then) then(answer);
    };
  }
  apply(messages::make<pb::Drop>(context, items), std::move(removed), std::move(then));
}

void LocalLookup::reset(const pb::Context& context, core::disk::Epoch epoch,
                        Then<pb::NewEpoch> then) {
  directory_.clear();
  auto raise = messages::make<pb::RaiseEpoch>(context);
  raise.set_epoch(epoch.counter);
  raise.set_epoch_id(epoch.id);
  pb::NewEpoch raised;
  raised.set_epoch(epoch.counter);
  apply(std::move(raise), std::move(raised), std::move(then));
  // This comes last, so that storage hears of the epoch before it hears from any operation in it.
  epoch_->store(epoch.counter);
}

void LocalLookup::make_durable(core::disk::Mark mark,
                               std::optional<core::disk::Mark> store_position,
                               Then<pb::Flushed> then) {
  pb::Note note;
  note.set_cache(cache_);
  note.set_epoch(epoch());
  note.set_count(mark.count);
  note.set_id(mark.id);
  pb::Flush flush;
  flush.set_cache(cache_);
  actor_.ask(storage_, std::move(flush),
             [this, note, store_position, then = std::move(then)](pb::Flushed& flushed) {
               if (flushed.code() == 0) {
                 tell(storage_, note);
                 if (store_position)
                   tell(storage_, messages::NoteStorePosition{cache_, *store_position});
               }
               then(flushed);
             });
}

}  // namespace kvactor::actors
