#pragma once

#include <functional>
#include <list>
#include <optional>
#include <vector>

#include "actors/base/actor.hpp"
#include "core/disk/format.hpp"
#include "core/index/directory.hpp"

namespace kvactor::actors {

/// What a meta lookup actor does on its own node: it keeps the directory of one cache in step with
/// storage. Every answer is only a hint, since storage may evict a part at any time.
///
/// Commits, removals and resets all reach storage from here. So storage sees them in the same order
/// as the directory, and never publishes a part that was removed while it was being written.
class LocalLookup {
 public:
  template <class Answer>
  using Then = std::function<void(Answer&)>;

  LocalLookup(ActorBase& actor, LookupSetup setup);

  [[nodiscard]] core::Directory& directory() { return directory_; }
  [[nodiscard]] core::CacheId cache() const { return cache_; }
  [[nodiscard]] std::uint64_t epoch() const { return *epoch_; }

  /// Null on a node without a store.
  [[nodiscard]] const messages::StoreActor& store() const { return store_; }

  /// `parts` has a code for each item. If this node `holds_any` of the hits, storage hears of them.
  void answer_match(const pb::Match& request, std::span<const Code> parts,
                    const Reply<pb::Codes>& reply, bool holds_any = true);
  pb::Codes reserve(const pb::Reserve& request);
  pb::Codes check(const pb::Check& request);
  void forget(const pb::Evicted& notice);
  /// Applies the request to this node's pool.
  void retain(pb::Retain request, Then<pb::Codes> then);

  // These three call `then` once storage has applied the change too. For the last two it may be
  // empty.
  void commit(const pb::Commit& request, std::function<void(std::vector<Code>)> then);
  /// The reply has `ok` or `miss` for each item.
  void remove(const pb::Context& context, std::span<const core::Item> items,
              Then<pb::Removed> then);
  /// Call this before removing everything that the directory has.
  void begin_purge();
  void reset(const pb::Context& context, core::disk::Epoch epoch, Then<pb::NewEpoch> then);

  /// Makes the erasures so far durable, and only then gives the disks the mark and the position in
  /// the store's markers. So a crash can only make those too old.
  void make_durable(core::disk::Mark mark, std::optional<core::disk::Mark> store_position,
                    Then<pb::Flushed> then);

 private:
  void adopt(std::vector<core::Written> found);
  template <class Change, class Answer>
  void apply(Change change, Answer success, Then<Answer> then);

  void offer_to_store(std::span<const core::Item> items, std::span<const Code> codes, Code wanted,
                      bool are_new) const;

  ActorBase& actor_;
  const core::CacheId cache_;
  const messages::StorageActor storage_;
  const messages::StoreActor store_;
  const std::shared_ptr<core::UseLog> uses_;
  core::Directory directory_;
  /// The items of each removal that storage has not applied yet. No items stand for a purge.
  std::list<std::vector<core::Item>> removing_;
  std::shared_ptr<std::atomic<std::uint64_t>> epoch_;
};

}  // namespace kvactor::actors
