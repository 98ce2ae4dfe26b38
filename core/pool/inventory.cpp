#include "core/pool/inventory.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/assert.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core {

static_assert(sizeof(Inventory::Entry) <= 64, "a pool may have millions of entries");
static_assert(max_parts <= 1U << 11U, "Entry::part has so many bits");

Inventory::Inventory(std::span<std::byte> memory, std::unique_ptr<Policy> policy, bool count_blocks,
                     IndexMemory* index_memory)
    : allocator_(memory),
      shared_index_(index_memory),
      policy_(std::move(policy)),
      count_blocks_(count_blocks) {}

void Inventory::add_cache(CacheId cache, std::span<const std::uint64_t> part_bytes,
                          std::uint64_t epoch) {
  if (cache == caches_.size()) caches_.emplace_back();
  KVACTOR_ASSERT(cache < caches_.size() && caches_[cache].entries == 0);
  policy_.forget_cache(cache);
  Cache& added = caches_[cache] = {};
  for (const std::uint64_t size : part_bytes) {
    const Fit part = allocator_.geometry().fit(size);
    added.parts.push_back({part, allocator_.size_class(part.slot_bytes), size});
  }
  added.by_part.resize(part_bytes.size());
  added.epoch = epoch;
}

Fit Inventory::fit(CacheId cache, std::uint32_t part) const {
  return caches_[cache].parts[part].fit;
}

std::uint64_t Inventory::slots_bytes(CacheId cache, std::uint32_t part) const {
  const Fit taken = fit(cache, part);
  return std::uint64_t{taken.slot_bytes} * taken.slots;
}

std::uint64_t Inventory::used_bytes() const {
  return std::accumulate(role_bytes_.begin(), role_bytes_.end(), std::uint64_t{0});
}

bool Inventory::is_current(EntryId id) const {
  const Entry& entry = entries_[id];
  return entry.state == State::stored &&
         entry.epoch == static_cast<std::uint32_t>(caches_[entry.cache].epoch);
}

PartDescriptor Inventory::descriptor(EntryId id) const {
  return {entries_[id].owner,
          part_bytes(id),
          Codec::raw,
          id < checksums_.size() ? checksums_[id] : Checksums(),
          origins_[id].saved_at,
          origins_[id].tenant};
}

void Inventory::keep_checksums(EntryId id, Checksums checksums) {
  if (id >= checksums_.size()) checksums_.resize(std::size_t{id} + 1);
  checksums_[id] = std::move(checksums);
}

std::vector<EntryId> Inventory::find(CacheId cache, std::span<const Item> items) {
  std::vector<EntryId> found(items.size(), no_entry);
  visit_prefetched(caches_[cache].by_part, items,
                   [&](std::size_t i, KeyTable<EntryId>& table, const Key& key) {
                     if (const EntryId* id = table.find(key)) found[i] = *id;
                     return true;
                   });
  return found;
}

EntryId Inventory::find(CacheId cache, const Key& key, std::uint32_t part) {
  const EntryId* id = caches_[cache].by_part[part].find(key);
  return id == nullptr ? no_entry : *id;
}

Inventory::Parts Inventory::parts_of_block(EntryId id) {
  auto& by_part = caches_[entries_[id].cache].by_part;
  if (by_part.size() == 1) return {id};
  Parts parts;
  const Key key = entries_[id].key;
  for (KeyTable<EntryId>& table : by_part) {
    if (const EntryId* part = table.find(key)) parts.push_back(*part);
  }
  return parts;
}

Inventory::Needs Inventory::needs(CacheId cache, std::span<const Item> items) const {
  Needs all;
  for (const Item& item : items) {
    const PartClass& part = caches_[cache].parts[item.part];
    auto* need = std::ranges::find(all, part.size_class, &SlabAllocator::Need::size_class);
    if (need == all.end()) need = &all.emplace_back(SlabAllocator::Need{part.size_class, 0});
    need->slots += part.fit.slots;
  }
  return all;
}

bool Inventory::compact(const Needs& needs, std::uint32_t spare_slabs) {
  return allocator_.compact(
      needs, spare_slabs, [this](EntryId id, SlabAllocator::Offset from, SlabAllocator::Offset to) {
        KVACTOR_ASSERT(entries_[id].pins == 0);
        *std::ranges::find(entries_[id].extents, from) = to;
        if (is_current(id)) list(id);
        if (entries_[id].extents.size() > 1) shared_index_.unlink(from);
      });
}

EntryId Inventory::create(CacheId cache, const Item& item,
                          std::optional<SlabAllocator::ZoneId> zone, Role role) {
  if (unused_.empty()) {
    KVACTOR_ASSERT(entries_.size() < no_entry);
    unused_.push_back(static_cast<EntryId>(entries_.size()));
    entries_.emplace_back();
    origins_.emplace_back();
  }
  const EntryId id = unused_.back();
  unused_.pop_back();
  Entry& entry = entries_[id];
  origins_[id] = {};
  entry.key = item.key;
  entry.cache = cache;
  ++caches_[cache].entries;
  entry.part = static_cast<std::uint16_t>(item.part);
  entry.state = State::filling;
  ++filling_;
  entry.role = role;
  role_bytes_[static_cast<std::size_t>(role)] += slots_bytes(id);
  entry.pins = 1;
  const PartClass& part = caches_[cache].parts[item.part];
  entry.extents.resize(part.fit.slots);
  for (SlabAllocator::Offset& extent : entry.extents) {
    extent = allocator_.take(part.size_class, id, zone);
  }
  return id;
}

void Inventory::pin(EntryId id) {
  Entry& entry = entries_[id];
  if (entry.pins++ != 0) return;
  for (const SlabAllocator::Offset extent : entry.extents) allocator_.pin(extent);
}

void Inventory::unpin(EntryId id) {
  Entry& entry = entries_[id];
  KVACTOR_ASSERT(entry.pins != 0);
  if (--entry.pins != 0) return;
  for (const SlabAllocator::Offset extent : entry.extents) allocator_.unpin(extent);
  if (entry.state != State::stored) destroy(id);
}

void Inventory::park(EntryId id) {
  Entry& entry = entries_[id];
  KVACTOR_ASSERT(entry.state == State::filling && entry.pins == 1);
  entry.pins = 0;
  for (const SlabAllocator::Offset extent : entry.extents) allocator_.unpin(extent);
}

void Inventory::set_role(EntryId id, Role role) {
  Entry& entry = entries_[id];
  KVACTOR_ASSERT(role != Role::spare || entry.state == State::stored);
  if (entry.role == Role::spare) spares_.erase(id);
  role_bytes_[static_cast<std::size_t>(entry.role)] -= slots_bytes(id);
  entry.role = role;
  role_bytes_[static_cast<std::size_t>(role)] += slots_bytes(id);
  if (role == Role::spare) spares_.insert(id);
}

bool Inventory::offer_victims(Retention::Unit unit, absl::FunctionRef<bool(EntryId)> visit) {
  bool goes_on = true;
  spares_.offer_victims([&](EntryId id) { return goes_on = visit(id); });
  if (!goes_on) return true;
  return policy_.search(unit,
                        [&](EntryId id) { return entries_[id].role == Role::spare || visit(id); });
}

bool Inventory::store(EntryId id, WriteId owner) {
  Entry& entry = entries_[id];
  KVACTOR_ASSERT(entry.state == State::filling);
  Cache& cache = caches_[entry.cache];
  const bool counts_parts = count_blocks_ && cache.parts.size() > 1;
  if (!cache.by_part[entry.part].make_room(entry.key) ||
      (counts_parts && !cache.parts_stored.make_room(entry.key))) {
    return false;
  }
  const bool inserted = cache.by_part[entry.part].insert(entry.key, id).second;
  KVACTOR_ASSERT(inserted);
  entry.owner = owner;
  entry.epoch = static_cast<std::uint32_t>(cache.epoch);
  entry.state = State::stored;
  --filling_;
  count_part(cache, entry.key, +1);
  policy_.insert(id);
  list(id);
  return true;
}

void Inventory::list(EntryId id) {
  const Entry& entry = entries_[id];
  shared_index_.put(entry.cache, entry.key, entry.part, id, entry.extents,
                    fit(entry.cache, entry.part).slot_bytes);
}

void Inventory::drop(EntryId id, bool stays_on_disk) {
  Entry& entry = entries_[id];
  KVACTOR_ASSERT(entry.state == State::stored);
  if (is_current(id)) {
    Cache& cache = caches_[entry.cache];
    cache.by_part[entry.part].erase(entry.key);
    count_part(cache, entry.key, -1);
    if (stays_on_disk) {
      shared_index_.put_on_disk(entry.cache, entry.key, entry.part);
    } else {
      shared_index_.erase(entry.cache, entry.key, entry.part);
    }
  } else {
    --unswept_;
  }
  policy_.erase(id);
  if (entry.role == Role::spare) set_role(id, Role::own);
  entry.state = State::gone;
  if (entry.pins == 0) destroy(id);
}

void Inventory::drop_all(CacheId cache) {
  for (EntryId id = 0; id < entries_.size(); ++id) {
    if (entries_[id].state == State::stored && entries_[id].cache == cache) drop(id);
  }
}

void Inventory::reset(CacheId cache, std::uint64_t epoch) {
  Cache& emptied = caches_[cache];
  KVACTOR_ASSERT(epoch > emptied.epoch);
  for (KeyTable<EntryId>& table : emptied.by_part) unswept_ += std::exchange(table, {}).size();
  emptied.parts_stored = {};
  blocks_ -= std::exchange(emptied.blocks, 0);
  emptied.epoch = epoch;
  shared_index_.reset(cache, epoch);
}

void Inventory::sweep() {
  for (std::size_t step = 0; step < batch_items && needs_sweep(); ++step) {
    if (sweep_cursor_ >= entries_.size()) sweep_cursor_ = 0;
    const EntryId id = sweep_cursor_++;
    if (entries_[id].state == State::stored && !is_current(id)) drop(id);
  }
}

void Inventory::count_part(Cache& cache, const Key& key, int change) {
  if (!count_blocks_) return;
  if (cache.parts.size() > 1) {
    const auto [stored, first] = cache.parts_stored.insert(key, 0);
    *stored = static_cast<std::uint16_t>(*stored + change);
    if (*stored == 0) {
      cache.parts_stored.erase(key);
    } else if (!first) {
      return;
    }
  }
  cache.blocks += change;
  blocks_ += change;
}

void Inventory::destroy(EntryId id) {
  Entry& entry = entries_[id];
  for (const SlabAllocator::Offset extent : entry.extents) {
    if (entry.extents.size() > 1) shared_index_.unlink(extent);
    allocator_.free(extent);
  }
  entry.extents.clear();
  if (id < checksums_.size()) checksums_[id].clear();
  role_bytes_[static_cast<std::size_t>(entry.role)] -= slots_bytes(id);
  --caches_[entry.cache].entries;
  entry.claimant = 0;
  if (entry.state == State::filling) --filling_;
  entry.state = State::gone;
  unused_.push_back(id);
}

}  // namespace kvactor::core
