#include "core/index/hash_index.hpp"

#include <utility>

#include "core/assert.hpp"

namespace kvactor::core {
namespace {

constexpr std::size_t first_slots = 8;
constexpr std::size_t sharded_from = 8192;
constexpr std::size_t shard_count = 128;

}  // namespace

void HashIndex::Shard::place(Slot slot) {
  std::size_t at = start(slot.tag);
  while (slots[at].position != nowhere) at = next(at);
  slots[at] = slot;
}

void HashIndex::make_room(std::uint64_t hash) {
  if (shards_.empty()) shards_.push_back({decltype(Shard::slots)(first_slots), 0});
  Shard& shard = shards_[shard_of(hash)];
  if (shard.used * 8 < shard.slots.size() * 5) return;
  for (const Slot slot :
       std::exchange(shard.slots, decltype(shard.slots)(2 * shard.slots.size()))) {
    if (slot.position != nowhere) shard.place(slot);
  }
}

void HashIndex::insert(std::uint64_t hash, Position position) {
  Shard& shard = shards_[shard_of(hash)];
  shard.place({tag_of(hash), position});
  ++shard.used;
}

void HashIndex::erase(std::uint64_t hash, Position position) {
  Shard& shard = shards_[shard_of(hash)];
  auto& slots = shard.slots;
  std::size_t gap = shard.start(tag_of(hash));
  for (; slots[gap].position != position; gap = shard.next(gap)) {
    KVACTOR_ASSERT(slots[gap].position != nowhere);
  }
  // Later slots of the run move back into the gap, so that churn leaves no tombstones.
  for (std::size_t at = shard.next(gap); slots[at].position != nowhere; at = shard.next(at)) {
    const std::size_t first = shard.start(slots[at].tag);
    const bool passes_gap = gap < at ? first <= gap || first > at : first <= gap && first > at;
    if (passes_gap) slots[std::exchange(gap, at)] = slots[at];
  }
  slots[gap] = Slot();
  --shard.used;
}

bool HashIndex::should_be_sharded() const {
  return shards_.size() == 1 && shards_[0].used >= sharded_from;
}

HashIndex HashIndex::sharded() {
  constexpr std::size_t least_slots = 2 * sharded_from / shard_count;
  HashIndex index;
  index.shards_.resize(shard_count);
  index.shard_mask_ = shard_count - 1;
  // The last shard gets almost twice the slots of the first.
  for (std::size_t i = 0; i < shard_count; ++i) {
    index.shards_[i].slots.resize(least_slots + least_slots * i / shard_count);
  }
  return index;
}

}  // namespace kvactor::core
