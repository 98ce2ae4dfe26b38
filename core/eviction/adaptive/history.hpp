#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "core/eviction/adaptive/kind.hpp"
#include "core/eviction/policy.hpp"
#include "core/index/hash_index.hpp"

namespace kvactor::core::adaptive {

using GhostId = HashIndex::Position;
inline constexpr GhostId no_ghost = HashIndex::nowhere;

/// What is remembered of a sampled block, in the pool or not.
struct Ghost {
  /// Of its cache, key and part. A collision can only spoil a statistic.
  std::uint64_t fingerprint = 0;
  Clock used = 0;
  GhostId older = no_ghost;
  GhostId newer = no_ghost;
  EntryId entry = no_entry;
  /// The length in blocks of the last request that had it.
  std::uint32_t reach = 0;
  /// Requests that had it. Like `first_turn`, it stops at its largest value.
  std::uint16_t uses = 0;
  /// The turn of the request that brought it.
  std::uint16_t first_turn = 0;
  /// It stands for 2^`scale` blocks.
  std::uint8_t scale = 0;
  Kind kind = unclassified;
  /// Whether `lru` would have it, given the room that the pool has.
  bool in_shadow = false;

  [[nodiscard]] std::int64_t blocks() const { return std::int64_t{1} << scale; }
};

/// The marks, from the least recently used on. The newest of them are a shadow of the pool: what
/// `lru` would hold now.
class GhostHistory {
 public:
  [[nodiscard]] const Ghost& operator[](GhostId id) const { return ghosts_[id]; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] GhostId oldest() const { return oldest_; }
  [[nodiscard]] std::size_t ghosts_in_pool() const { return ghosts_in_pool_; }
  /// Blocks that `lru` would have and the pool has not.
  [[nodiscard]] std::int64_t blocks_missing() const { return blocks_missing_; }
  /// `lru` would have evicted whatever was last used before this.
  [[nodiscard]] Clock horizon() const { return horizon_; }

  [[nodiscard]] GhostId find(std::uint64_t fingerprint) const;
  /// A mark that has never been used, and is not in the pool.
  GhostId add(std::uint64_t fingerprint);
  /// Makes it the newest, with the contents of `mark` apart from its links.
  void renew(GhostId id, const Ghost& ghost);
  void leave_pool(GhostId id);
  void forget(GhostId id);

  /// Evicts from the shadow until it is no larger than the pool, looking at up to `steps` marks.
  void trim_shadow(std::size_t steps);

 private:
  void count(const Ghost& ghost, int sign);
  void link(GhostId id);
  void unlink(GhostId id);

  /// A deque grows without moving what it has. Unused marks are chained through `newer`.
  std::deque<Ghost> ghosts_;
  HashIndex index_ = HashIndex::sharded();
  GhostId unused_ = no_ghost;
  GhostId oldest_ = no_ghost;
  GhostId newest_ = no_ghost;
  /// No older mark is in the shadow.
  GhostId shadow_from_ = no_ghost;
  Clock horizon_ = 0;
  std::size_t size_ = 0;
  std::size_t ghosts_in_pool_ = 0;
  std::int64_t blocks_in_pool_ = 0;
  std::int64_t blocks_in_shadow_ = 0;
  std::int64_t blocks_missing_ = 0;
};

}  // namespace kvactor::core::adaptive
