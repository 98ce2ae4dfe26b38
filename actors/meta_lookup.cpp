#include <algorithm>
#include <iterator>
#include <random>

#include "actors/actor.hpp"
#include "core/directory.hpp"
#include "core/limits.hpp"
#include "core/match.hpp"
#include "core/tally.hpp"

namespace kvactor::actors {
namespace {

using messages::codes_of;
using messages::items_of;
using messages::make;
using messages::outcome;

/// Owns the directory of one cache. Every answer is a hint: the holder has the last word.
///
/// Commits, removals and resets all reach the holder from here, so it sees them in the order that
/// the directory did, and nothing that was removed is published after all.
class MetaLookup final : public Actor<messages::MetaLookupActor> {
 public:
  MetaLookup(caf::actor_config& config, core::CacheId cache, core::Directory directory,
             std::uint64_t epoch, messages::StorageActor storage)
      : Actor(config, "meta_lookup"),
        cache_(cache),
        storage_(std::move(storage)),
        directory_(std::move(directory)),
        epoch_(epoch) {}

 private:
  behavior_type make_behavior() override {
    return {
        [this](pb::Match& query) { return match(query); },
        [this](const pb::Inspect& query) { return outcome(directory_.inspect(items_of(query))); },
        [this](const pb::Reserve& request) { return reserve(request); },
        [this](const pb::Unreserve& request) {
          directory_.release(request.write(), items_of(request));
          return pb::Outcome();
        },
        [this](const pb::Commit& request) { return commit(request); },
        [this](const pb::Remove& request) { return remove(request); },
        [this](const pb::Reset& request) { return reset(request); },
        [this](const pb::Evicted& notice) {
          directory_.forget(messages::unpack<core::Written>(notice.written()));
        },
    };
  }

  Reply<>::Promise match(pb::Match& request) {
    Query query = request.query() == pb::Match::PREFIX ? Query::prefix() : Query::batch();
    if (request.query() == pb::Match::SLIDING_WINDOW) {
      query = Query::sliding_window(request.window_blocks());
    }
    const std::vector<Code> codes = core::match(directory_, items_of(request),
                                                request.first_block(), request.end_block(), query);
    reply()(outcome(codes));
    protect_hits(request, codes);
    return Reply<>::later();
  }

  /// Nobody waits for this, so it is left out rather than queued when the holder is far behind.
  void protect_hits(pb::Match& request, std::span<const Code> codes) {
    if (unheard_items_ >= core::chain_items) return;
    auto notice = make<pb::Found>(request.context());
    if (std::ranges::find(codes, Code::miss) == codes.end()) {
      notice.mutable_items()->swap(*request.mutable_items());
    } else {
      std::vector<core::Item> hits;
      std::ranges::copy_if(items_of(request), std::back_inserter(hits),
                           [&](const core::Item& item) {
                             return codes[item.block - request.first_block()] == Code::ok;
                           });
      notice.set_items(messages::pack(hits));
    }
    if (notice.items().empty()) return;
    const std::size_t weight = messages::weight_of(notice);
    unheard_items_ += weight;
    notice.set_cache(cache_);
    ask(storage_, std::move(notice), [this, weight](pb::Outcome&) { unheard_items_ -= weight; });
  }

  pb::Outcome reserve(const pb::Reserve& request) {
    if (request.epoch() != epoch_) return outcome(core::explained(Code::voided));
    return outcome(directory_.reserve(request.write(), items_of(request)));
  }

  Reply<>::Promise commit(const pb::Commit& request) {
    auto items = messages::unpack<core::Item>(request.items());
    std::vector<Code> codes = codes_of(request);
    directory_.confirm(request.write(), items, codes);

    auto publish = make<pb::Publish>(request.context());
    publish.set_write(request.write());
    publish.set_lease(request.lease());
    publish.set_codes(messages::pack(codes));
    ask(storage_, std::move(publish),
        [this, answer = reply(), write = request.write(), items = std::move(items),
         offered = std::move(codes)](pb::Outcome& published) {
          std::vector<Code> stored = codes_of(published);
          stored.resize(items.size(), Code::internal_error);
          directory_.settle(write, items, offered, stored);
          answer(outcome(stored));
        });
    return Reply<>::later();
  }

  Reply<>::Promise remove(const pb::Remove& request) {
    auto drop = make<pb::Drop>(request.context());
    drop.set_cache(cache_);
    drop.set_items(request.items());
    return once_applied(std::move(drop), outcome(directory_.remove(items_of(request))));
  }

  Reply<>::Promise reset(const pb::Reset& request) {
    directory_.clear();
    auto raise = make<pb::RaiseEpoch>(request.context());
    raise.set_cache(cache_);
    raise.set_epoch(++epoch_);
    std::random_device random;
    raise.set_epoch_id(std::uniform_int_distribution<std::uint64_t>(1)(random));
    pb::Outcome raised;
    raised.set_epoch(epoch_);
    return once_applied(std::move(raise), std::move(raised));
  }

  /// Answers with `success` when the holder has applied the change too.
  template <class Change>
  Reply<>::Promise once_applied(Change change, pb::Outcome success) {
    ask(storage_, std::move(change),
        [answer = reply(), success = std::move(success)](pb::Outcome& applied) {
          answer(messages::status_of(applied).ok() ? success : applied);
        });
    return Reply<>::later();
  }

  core::CacheId cache_;
  messages::StorageActor storage_;
  core::Directory directory_;
  std::uint64_t epoch_;
  std::size_t unheard_items_ = 0;
};

}  // namespace

messages::MetaLookupActor spawn_meta_lookup(caf::actor_system& system, core::CacheId cache,
                                            core::Directory directory, std::uint64_t epoch,
                                            messages::StorageActor storage) {
  return system.spawn<MetaLookup>(cache, std::move(directory), epoch, std::move(storage));
}

}  // namespace kvactor::actors
