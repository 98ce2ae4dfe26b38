#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>

#include "core/item.hpp"
#include "core/table_allocator.hpp"
#include "kvactor/key.hpp"

namespace kvactor::core {

/// Callers' keys may be as regular as 1, 2, 3, so they are always mixed.
struct KeyHash {
  std::size_t operator()(const Key& key) const {
    return absl::Hash<std::pair<std::uint64_t, std::uint64_t>>()({key.high, key.low});
  }
};

/// A map from keys that grows without a long pause. It is many hash tables, each with a different
/// share of the keys, so that they double one at a time, evenly spread over the growth.
template <class Value>
class KeyTable {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] Value* find(const Key& key) {
    if (!shards_) return nullptr;
    const std::size_t hash = KeyHash()(key);
    Shard& home = shard(hash);
    const auto found = home.find(key, hash);
    return found == home.end() ? nullptr : &found->second;
  }

  /// The key's value, and whether it was just inserted as `value`.
  std::pair<Value*, bool> insert(const Key& key, Value value) {
    if (!shards_) shards_ = std::make_unique<Shards>();
    const auto [place, inserted] = shard(KeyHash()(key)).try_emplace(key, value);
    size_ += inserted ? 1 : 0;
    return {&place->second, inserted};
  }

  void erase(const Key& key) {
    if (shards_) size_ -= shard(KeyHash()(key)).erase(key);
  }

  void prefetch(const Key& key) {
    if (shards_) shard(KeyHash()(key)).prefetch(key);
  }

 private:
  using Shard = absl::flat_hash_map<Key, Value, KeyHash, std::equal_to<>,
                                    TableAllocator<std::pair<const Key, Value>>>;
  static constexpr std::size_t shard_count = 128;
  using Shards = std::array<Shard, shard_count>;

  /// The top of the hash is a point x in [0, 1). Bending it by (4x - x²) / 3, whose slope falls by
  /// half, gives the last shard twice the keys of the first.
  Shard& shard(std::size_t hash) {
    constexpr unsigned bits = 16;
    const std::uint64_t x = hash >> (std::numeric_limits<std::size_t>::digits - bits);
    const std::uint64_t bent = ((std::uint64_t{4} << bits) * x - x * x) / 3;
    return (*shards_)[(bent * shard_count) >> (2 * bits)];
  }

  std::unique_ptr<Shards> shards_;
  std::size_t size_ = 0;
};

/// Calls `visit(index, table of that item's part)` for each item until it returns false. Lookups
/// further on are already being fetched from memory, so their cache misses overlap.
template <class Value, class Keyed, class Visit>
void visit_prefetched(std::vector<KeyTable<Value>>& by_part, std::span<const Keyed> items,
                      Visit visit) {
  constexpr std::size_t ahead = 16;
  const auto prefetch = [&](std::size_t i) { by_part[items[i].part].prefetch(items[i].key); };
  for (std::size_t i = 0; i < std::min(ahead, items.size()); ++i) prefetch(i);
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i + ahead < items.size()) prefetch(i + ahead);
    if (!visit(i, by_part[items[i].part])) return;
  }
}

}  // namespace kvactor::core
