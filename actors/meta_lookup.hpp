#pragma once

#include <algorithm>
#include <functional>
#include <iterator>

#include "actors/base/actor.hpp"
#include "core/disk/format.hpp"
#include "core/index/directory.hpp"
#include "core/index/match.hpp"
#include "core/model/limits.hpp"
#include "core/model/tally.hpp"

namespace kvactor::actors {

/// Owns the directory of what one node holds of one cache. Every answer is a hint: the holder has
/// the last word.
///
/// Commits, removals and resets all reach storage from here, so it sees them in the order that the
/// directory did, and nothing that was removed is published after all.
template <class Handle>
class MetaLookupBase : public Actor<Handle> {
 public:
  pb::Codes on(const pb::Check& request) {
    return messages::codes_reply(directory_.check(request.write(), messages::items_of(request)));
  }

 protected:
  template <class Answer>
  using Then = std::function<void(Answer&)>;

  MetaLookupBase(caf::actor_config& config, LookupSetup setup)
      : Actor<Handle>(config, "meta_lookup"),
        cache_(setup.cache),
        storage_(std::move(setup.storage)),
        directory_(std::move(*setup.directory)),
        epoch_(std::move(setup.epoch)) {}

  [[nodiscard]] std::uint64_t epoch() const { return *epoch_; }

  /// `parts` has a code for each item. Storage hears of the hits if it `holds_any`.
  void answer_match(pb::Match& request, std::span<const Code> parts, const Reply<pb::Codes>& answer,
                    bool holds_any = true) {
    Query query = request.query() == pb::Match::PREFIX ? Query::prefix() : Query::batch();
    if (request.query() == pb::Match::SLIDING_WINDOW) {
      query = Query::sliding_window(request.window_blocks());
    }
    const std::vector<Code> codes = core::match(messages::items_of(request), parts,
                                                request.first_block(), request.end_block(), query);
    answer(messages::codes_reply(codes));
    if (holds_any) protect_hits(request, codes);
  }

  pb::Codes reserve_here(const pb::Reserve& request) {
    if (request.epoch() != epoch())
      return messages::status_reply<pb::Codes>(core::explained(Code::voided));
    return messages::codes_reply(directory_.reserve(request.write(), messages::items_of(request)));
  }

  void forget(const pb::Evicted& notice) {
    directory_.forget(messages::unpack<core::Written>(notice.written()));
  }

  void commit_here(const pb::Commit& request, std::function<void(std::vector<Code>)> then) {
    auto items = messages::unpack<core::Item>(request.items());
    std::vector<Code> codes = messages::codes_of(request);
    directory_.confirm(request.write(), items, codes);

    auto publish = messages::make<pb::Publish>(request.context());
    publish.set_write(request.write());
    publish.set_lease(request.lease());
    publish.set_codes(messages::pack(codes));
    this->ask(storage_, std::move(publish),
              [this, then = std::move(then), write = request.write(), items = std::move(items),
               offered = std::move(codes)](pb::Codes& published) {
                std::vector<Code> stored = messages::codes_of(published);
                stored.resize(items.size(), Code::internal_error);
                directory_.settle(write, items, offered, stored);
                then(std::move(stored));
              });
  }

  /// `then` gets `ok` or `miss` for each item, once storage has applied it too.
  void remove_here(const pb::Context& context, std::span<const core::Item> items,
                   Then<pb::Removed> then) {
    auto drop = messages::make<pb::Drop>(context, items);
    drop.set_cache(cache_);
    once_applied(std::move(drop), messages::codes_reply<pb::Removed>(directory_.remove(items)),
                 std::move(then));
  }

  void reset_here(const pb::Context& context, core::disk::Epoch epoch, Then<pb::NewEpoch> then) {
    directory_.clear();
    auto raise = messages::make<pb::RaiseEpoch>(context);
    raise.set_cache(cache_);
    raise.set_epoch(epoch.counter);
    raise.set_epoch_id(epoch.id);
    pb::NewEpoch raised;
    raised.set_epoch(epoch.counter);
    once_applied(std::move(raise), std::move(raised), std::move(then));
    // Only now, so that storage hears of the epoch before it hears from any operation in it.
    epoch_->store(epoch.counter);
  }

  const core::CacheId cache_;
  messages::StorageActor storage_;
  core::Directory directory_;

 private:
  /// Nobody waits for this, so it is left out rather than queued when storage is far behind.
  void protect_hits(pb::Match& request, std::span<const Code> codes) {
    if (unheard_items_ >= core::chain_items) return;
    auto notice = messages::make<pb::Found>(request.context());
    if (std::ranges::find(codes, Code::miss) == codes.end()) {
      notice.mutable_items()->swap(*request.mutable_items());
    } else {
      std::vector<core::Item> hits;
      std::ranges::copy_if(messages::items_of(request), std::back_inserter(hits),
                           [&](const core::Item& item) {
                             return codes[item.block - request.first_block()] == Code::ok;
                           });
      notice.set_items(messages::pack(hits));
    }
    if (notice.items().empty()) return;
    const std::size_t weight = messages::weight_of(notice);
    unheard_items_ += weight;
    notice.set_cache(cache_);
    this->ask(storage_, std::move(notice), [this, weight](pb::Done&) { unheard_items_ -= weight; });
  }

  template <class Change, class Answer>
  void once_applied(Change change, Answer success, Then<Answer> then) {
    this->ask(storage_, std::move(change),
              [then = std::move(then), success = std::move(success)](pb::Done& applied) mutable {
                if (applied.code() != 0)
                  success = messages::status_reply<Answer>(messages::status_of(applied));
                if (then) then(success);
              });
  }

  std::shared_ptr<std::atomic<std::uint64_t>> epoch_;
  std::size_t unheard_items_ = 0;
};

}  // namespace kvactor::actors
