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

/// What the policy remembers of a sampled block. A ghost outlives its block's eviction.
struct Ghost {
  /// A hash of the block's cache, key and part. A collision can only spoil a statistic.
  std::uint64_t fingerprint = 0;
  Clock used = 0;
  GhostId older = no_ghost;
  GhostId newer = no_ghost;
  EntryId entry = no_entry;
  /// The length in blocks of the last request that had this block.
  std::uint32_t reach = 0;
  /// How many requests have had this block. Like `first_turn`, it saturates.
  std::uint16_t uses = 0;
  /// The conversation turn of the first request that had this block.
  std::uint16_t first_turn = 0;
  /// This sample stands for 2^`scale` blocks.
  std::uint8_t scale = 0;
  Kind kind = unclassified;
  HintId hint = no_hint;
  /// Whether LRU would still hold this block in a pool of the same size.
  bool in_shadow : 1 = false;
  /// Whether more than one conversation has had this block.
  bool forked : 1 = false;
  /// Whether this block's return tells `Hints` that its request was continued.
  bool is_probe : 1 = false;

  [[nodiscard]] std::int64_t blocks() const { return std::int64_t{1} << scale; }
};

/// Owns the ghosts, and orders them from least to most recently used. The newest of them form the
/// shadow: the blocks that LRU would hold now.
class GhostHistory {
 public:
  [[nodiscard]] const Ghost& operator[](GhostId id) const { return ghosts_[id]; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] GhostId oldest() const { return oldest_; }
  [[nodiscard]] std::size_t ghosts_in_pool() const { return ghosts_in_pool_; }
  /// How many blocks LRU would hold that the pool does not.
  [[nodiscard]] std::int64_t blocks_missing() const { return blocks_missing_; }
  /// `lru` would have evicted whatever was last used before this.
  [[nodiscard]] Clock horizon() const { return horizon_; }

  [[nodiscard]] GhostId find(std::uint64_t fingerprint) const;
  /// Adds a ghost that has no uses yet, and whose block is not in the pool.
  GhostId add(std::uint64_t fingerprint);
  /// Makes ghost `id` the newest, and gives it the contents of `ghost` except the links.
  void renew(GhostId id, const Ghost& ghost);
  void leave_pool(GhostId id);
  void forget(GhostId id);

  /// Evicts from the shadow until it is no larger than the pool, looking at up to `steps` ghosts.
  void trim_shadow(std::size_t steps);

 private:
  void count(const Ghost& ghost, int sign);
  void link(GhostId id);
  void unlink(GhostId id);

  /// A deque grows without moving its elements. Unused ghosts form a free list through `newer`.
  std::deque<Ghost> ghosts_;
  HashIndex index_ = HashIndex::sharded();
  GhostId unused_ = no_ghost;
  GhostId oldest_ = no_ghost;
  GhostId newest_ = no_ghost;
  /// No ghost older than this one is in the shadow.
  GhostId shadow_from_ = no_ghost;
  Clock horizon_ = 0;
  std::size_t size_ = 0;
  std::size_t ghosts_in_pool_ = 0;
  std::int64_t blocks_in_pool_ = 0;
  std::int64_t blocks_in_shadow_ = 0;
  std::int64_t blocks_missing_ = 0;
};

}  // namespace kvactor::core::adaptive
