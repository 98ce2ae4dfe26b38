#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/index/table_allocator.hpp"

namespace kvactor::core {

/// A hash table from 64-bit hashes to the positions of records, which its owner keeps elsewhere.
///
/// It probes linearly, so the hash alone says which memory a lookup needs, and a batch can fetch it
/// ahead. It is cut into shards of staggered sizes that double one at a time, so growth never
/// pauses for long.
class HashIndex {
 public:
  using Position = std::uint32_t;
  static constexpr Position nowhere = std::numeric_limits<Position>::max();

  /// Returns the first position under this hash that `is_it` accepts, or `nowhere`.
  template <class IsIt>
  [[nodiscard]] Position find(std::uint64_t hash, IsIt is_it) const {
    if (shards_.empty()) return nowhere;
    const Shard& shard = shards_[shard_of(hash)];
    const std::uint32_t tag = tag_of(hash);
    for (std::size_t at = shard.start(tag);; at = shard.next(at)) {
      const Slot slot = shard.slots[at];
      if (slot.position == nowhere || (slot.tag == tag && is_it(slot.position))) {
        return slot.position;
      }
    }
  }

  /// The first address that `find` would read, for prefetching. Null if the index has no slots.
  [[nodiscard]] const void* address_of(std::uint64_t hash) const {
    if (shards_.empty()) return nullptr;
    const Shard& shard = shards_[shard_of(hash)];
    return &shard.slots[shard.start(tag_of(hash))];
  }

  /// Grows, if inserting this hash needs it. If that throws, nothing has changed.
  void make_room(std::uint64_t hash);
  /// Requires a call of `make_room` for this hash.
  void insert(std::uint64_t hash, Position position);
  /// Requires that the index has this position under this hash.
  void erase(std::uint64_t hash, Position position);

  /// A small index is a single shard, since a runtime may have thousands of indexes. Once this is
  /// true, the owner must move its entries to a `sharded()` index. Only the owner can, because a
  /// slot keeps just half of its hash.
  [[nodiscard]] bool should_be_sharded() const;
  static HashIndex sharded();

 private:
  struct Slot {
    std::uint32_t tag = 0;
    Position position = nowhere;
  };

  struct Shard {
    std::vector<Slot, TableAllocator<Slot>> slots;
    std::size_t used = 0;

    [[nodiscard]] std::size_t start(std::uint32_t tag) const { return tag * slots.size() >> 32U; }
    [[nodiscard]] std::size_t next(std::size_t at) const {
      return at + 1 == slots.size() ? 0 : at + 1;
    }
    void place(Slot slot);
  };

  static std::uint32_t tag_of(std::uint64_t hash) {
    return static_cast<std::uint32_t>(hash >> 32U);
  }
  [[nodiscard]] std::size_t shard_of(std::uint64_t hash) const { return hash & shard_mask_; }

  std::vector<Shard> shards_;
  std::size_t shard_mask_ = 0;
};

}  // namespace kvactor::core
