#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "core/eviction/adaptive/kind.hpp"
#include "core/eviction/policy.hpp"
#include "core/index/hash_index.hpp"

namespace kvactor::core::adaptive {

using MarkId = HashIndex::Position;
inline constexpr MarkId no_mark = HashIndex::nowhere;

/// What is remembered of a sampled block, in the pool or not.
struct Mark {
  /// Of its cache, key and part. A collision can only spoil a statistic.
  std::uint64_t fingerprint = 0;
  Clock used = 0;
  MarkId older = no_mark;
  MarkId newer = no_mark;
  EntryId entry = no_entry;
  /// The length in blocks of the last request that had it.
  std::uint32_t reach = 0;
  /// Requests that had it. Like `first_turn`, it stops at its largest value.
  std::uint16_t uses = 0;
  /// The turn of the request that brought it.
  std::uint16_t first_turn = 0;
  /// It stands for 2^`scale` blocks.
  std::uint8_t scale = 0;
  Kind kind = unheard;
  /// Whether `lru` would have it, given the room that the pool has.
  bool in_shadow = false;

  [[nodiscard]] std::int64_t blocks() const { return std::int64_t{1} << scale; }
};

/// The marks, from the least recently used on. The newest of them are a shadow of the pool: what
/// `lru` would hold now.
class History {
 public:
  [[nodiscard]] const Mark& operator[](MarkId id) const { return marks_[id]; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] MarkId oldest() const { return oldest_; }
  [[nodiscard]] std::size_t marks_in_pool() const { return marks_in_pool_; }
  /// Blocks that `lru` would have and the pool has not.
  [[nodiscard]] std::int64_t blocks_missing() const { return blocks_missing_; }
  /// `lru` would have evicted whatever was last used before this.
  [[nodiscard]] Clock horizon() const { return horizon_; }

  [[nodiscard]] MarkId find(std::uint64_t fingerprint) const;
  /// A mark that has never been used, and is not in the pool.
  MarkId add(std::uint64_t fingerprint);
  /// Makes it the newest, with the contents of `mark` apart from its links.
  void renew(MarkId id, const Mark& mark);
  void leave_pool(MarkId id);
  void forget(MarkId id);

  /// Evicts from the shadow until it is no larger than the pool, looking at up to `steps` marks.
  void trim_shadow(std::size_t steps);

 private:
  void count(const Mark& mark, int sign);
  void link(MarkId id);
  void unlink(MarkId id);

  /// A deque grows without moving what it has. Unused marks are chained through `newer`.
  std::deque<Mark> marks_;
  HashIndex index_ = HashIndex::sharded();
  MarkId unused_ = no_mark;
  MarkId oldest_ = no_mark;
  MarkId newest_ = no_mark;
  /// No older mark is in the shadow.
  MarkId shadow_from_ = no_mark;
  Clock horizon_ = 0;
  std::size_t size_ = 0;
  std::size_t marks_in_pool_ = 0;
  std::int64_t blocks_in_pool_ = 0;
  std::int64_t blocks_in_shadow_ = 0;
  std::int64_t blocks_missing_ = 0;
};

}  // namespace kvactor::core::adaptive
