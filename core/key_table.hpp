#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <new>
#include <span>
#include <utility>
#include <vector>

#include <absl/hash/hash.h>

#include "core/table_allocator.hpp"
#include "kvactor/key.hpp"

namespace kvactor::core {

/// Callers' keys may be as regular as 1, 2, 3, so they are always mixed.
struct KeyHash {
  std::size_t operator()(const Key& key) const {
    return absl::Hash<std::pair<std::uint64_t, std::uint64_t>>()({key.high, key.low});
  }
};

struct HashedKey {
  HashedKey(const Key& plain) : key(plain), hash(KeyHash()(plain)) {}
  HashedKey(const Key& plain, std::size_t its_hash) : key(plain), hash(its_hash) {}

  Key key;
  std::size_t hash;
};

/// A map from keys to numbers, for millions of keys that are looked up in batches.
///
/// It probes linearly, so the hash alone says which memory a lookup needs and a batch can fetch it
/// ahead. Abseil's maps must read their control bytes first, and take two thirds longer here.
/// It is cut into shards of staggered sizes, which double one at a time, so growth never pauses
/// long.
template <std::unsigned_integral Value>
class KeyTable {
 public:
  /// The one value that cannot be stored.
  static constexpr Value vacant = std::numeric_limits<Value>::max();

  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] Value* find(const HashedKey& key) {
    if (size_ == 0) return nullptr;
    Slot& slot = shard(key.hash).probe(key);
    return slot.value == vacant ? nullptr : &slot.value;
  }

  /// Grows the table if inserting this key needs it. False if there is no memory for that.
  [[nodiscard]] bool make_room(const HashedKey& key) noexcept try {
    if (shards_.empty()) reshard(1, first_slots);
    if (shards_.size() == 1 && size_ == split_at) reshard(many_shards, 2 * split_at / many_shards);
    if (shard(key.hash).is_full()) shard(key.hash).grow();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  /// The key's value, and whether it was just inserted as `value`. Null if there is no room.
  std::pair<Value*, bool> insert(const HashedKey& key, Value value) {
    if (!make_room(key)) return {find(key), false};
    Shard& home = shard(key.hash);
    Slot& slot = home.probe(key);
    if (slot.value != vacant) return {&slot.value, false};
    slot = {key.key, value};
    ++home.used;
    ++size_;
    return {&slot.value, true};
  }

  void erase(const HashedKey& key) {
    if (size_ == 0) return;
    Shard& home = shard(key.hash);
    Slot& slot = home.probe(key);
    if (slot.value == vacant) return;
    home.vacate(static_cast<std::size_t>(&slot - home.slots.data()));
    --size_;
  }

  /// Always inlined, because g++ removes a call that does nothing but prefetch.
  [[gnu::always_inline]] void prefetch(std::size_t hash) {
    if (size_ == 0) return;
    const Shard& home = shard(hash);
    const auto* first = reinterpret_cast<const char*>(&home.slots[home.start(hash)]);
    __builtin_prefetch(first);
    __builtin_prefetch(first + 2 * sizeof(Slot) - 1);
  }

 private:
  struct Slot {
    Key key;
    Value value = vacant;
  };

  struct Shard {
    std::vector<Slot, TableAllocator<Slot>> slots;
    std::size_t used = 0;

    [[nodiscard]] bool is_full() const { return used * 8 >= slots.size() * 5; }
    [[nodiscard]] std::size_t start(std::size_t hash) const {
      return (hash >> 32U) * slots.size() >> 32U;
    }
    [[nodiscard]] std::size_t next(std::size_t at) const {
      return at + 1 == slots.size() ? 0 : at + 1;
    }

    /// The key's slot, or the vacant one where it would go.
    Slot& probe(const HashedKey& key) {
      std::size_t at = start(key.hash);
      while (slots[at].value != vacant && slots[at].key != key.key) at = next(at);
      return slots[at];
    }

    void grow() {
      for (const Slot& slot : std::exchange(slots, decltype(slots)(2 * slots.size()))) {
        if (slot.value != vacant) probe(slot.key) = slot;
      }
    }

    /// Moves later keys of the run back into the gap, so that churn leaves no tombstones.
    void vacate(std::size_t gap) {
      for (std::size_t at = next(gap); slots[at].value != vacant; at = next(at)) {
        const std::size_t first = start(KeyHash()(slots[at].key));
        const bool passes_gap = gap < at ? first <= gap || first > at : first <= gap && first > at;
        if (passes_gap) slots[std::exchange(gap, at)] = slots[at];
      }
      slots[gap].value = vacant;
      --used;
    }
  };

  /// A small table is a single shard, since a runtime may have thousands of them.
  static constexpr std::size_t first_slots = 8;
  static constexpr std::size_t split_at = 8192;
  static constexpr std::size_t many_shards = 128;

  Shard& shard(std::size_t hash) { return shards_[hash & shard_mask_]; }

  /// The last shard gets almost twice the slots of the first.
  void reshard(std::size_t count, std::size_t least_slots) {
    std::vector<Shard> fresh(count);
    for (std::size_t i = 0; i < count; ++i) {
      fresh[i].slots.resize(least_slots + least_slots * i / count);
    }
    for (const Shard& old : shards_) {
      for (const Slot& slot : old.slots) {
        if (slot.value == vacant) continue;
        const HashedKey key(slot.key);
        Shard& home = fresh[key.hash & (count - 1)];
        if (home.is_full()) home.grow();
        home.probe(key) = slot;
        ++home.used;
      }
    }
    shards_ = std::move(fresh);
    shard_mask_ = count - 1;
  }

  std::vector<Shard> shards_;
  std::size_t shard_mask_ = 0;
  std::size_t size_ = 0;
};

/// Calls `visit(index, table of its part, key)` for each item until it returns false. Lookups
/// further on are already being fetched from memory, so their cache misses overlap.
template <class Value, class Keyed, class Visit>
void visit_prefetched(std::vector<KeyTable<Value>>& by_part, std::span<const Keyed> items,
                      Visit visit) {
  constexpr std::size_t ahead = 32;
  std::array<std::size_t, ahead> hashes{};
  KeyTable<Value>* const tables = by_part.data();
  for (std::size_t lead = 0; lead < items.size() + ahead; ++lead) {
    const std::size_t hash = hashes[lead % ahead];
    if (lead < items.size()) {
      tables[items[lead].part].prefetch(hashes[lead % ahead] = KeyHash()(items[lead].key));
    }
    if (lead < ahead) continue;
    const Keyed& item = items[lead - ahead];
    if (!visit(lead - ahead, tables[item.part], HashedKey(item.key, hash))) return;
  }
}

}  // namespace kvactor::core
