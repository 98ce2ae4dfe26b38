#include "core/disk/catalog.hpp"

#include <algorithm>

#include "core/assert.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core::disk {
namespace {

Position look_up(KeyTable<Position>& table, const Key& key) {
  const Position* found = table.size() == 0 ? nullptr : table.find(key);
  return found == nullptr ? nowhere : *found;
}

Position take(KeyTable<Position>& table, const Key& key) {
  const Position position = look_up(table, key);
  if (position != nowhere) table.erase(key);
  return position;
}

Mark mark_of(const Cell& note) {
  return {note.key.high, note.key.low};
}

}  // namespace

void Catalog::Owner::set_parts(std::size_t parts) {
  if (parts <= newest.size()) return;
  newest.resize(parts);
  older.resize(parts);
}

void Catalog::Owner::clear() {
  mark = {};
  for (auto& table : newest) table = {};
  for (auto& table : older) table = {};
}

Catalog::Owner& Catalog::owner_of(const Key& identity) {
  Owner& owner = owners_[identity];
  owner.identity = identity;
  return owner;
}

std::map<Key, Holdings> Catalog::restore() {
  std::map<Key, Holdings> holdings;
  for (auto& [number, region] : regions) restore(region, holdings);
  while (needs_sweep()) sweep();
  return holdings;
}

/// Records of two epochs are what a crash during a reset leaves.
void Catalog::restore(Region& region, std::map<Key, Holdings>& holdings) {
  constexpr std::uint32_t cells_ahead = 16;
  Owner* owner = nullptr;
  Holdings* held = nullptr;
  for (std::uint32_t index = 0; index < region.cells.size(); ++index) {
    const Cell& cell = region.cells[index];
    if (!cell.starts_record()) continue;
    if (owner == nullptr || owner->identity != cell.identity) {
      owner = &owner_of(cell.identity);
      held = &holdings.try_emplace(cell.identity, Holdings{cell.epoch, {}}).first->second;
      owner->epoch = held->epoch;
    }
    ++owner->records;
    if (cell.epoch != owner->epoch) sweep_cursor_ = 0;
    if (cell.epoch > owner->epoch) {
      owner->epoch = cell.epoch;
      owner->clear();
      *held = {cell.epoch, {}};
    }
    if (cell.epoch != owner->epoch) continue;
    if (cell.size_bytes == 0) {
      held->mark = owner->mark = std::max(owner->mark, mark_of(cell));
      continue;
    }

    owner->set_parts(cell.part + 1U);
    if (index + cells_ahead < region.cells.size()) {
      const Cell& soon = region.cells[index + cells_ahead];
      if (soon.part < owner->newest.size()) {
        __builtin_prefetch(owner->newest[soon.part].slot_address(soon.key));
      }
    }
    if (!enter(*owner, cell, position_of(region.number, index))) throw std::bad_alloc();
    held->parts.push_back({cell.key, cell.write, cell.part});
  }
}

void Catalog::add_cache(CacheId cache, const Key& identity, std::size_t parts) {
  if (cache == by_cache_.size()) by_cache_.emplace_back();
  KVACTOR_ASSERT(cache < by_cache_.size() && by_cache_[cache] == nullptr);
  Owner& owner = owner_of(identity);
  owner.cache = cache;
  owner.set_parts(parts);
  by_cache_[cache] = &owner;
  if (std::exchange(owner.lacks_note, false)) unnoted_.push_back(cache);
  for (const Written& part : std::exchange(owner.lost, {})) {
    if (part.part < parts) losses_.push_back({cache, part, Cause::age});
  }
}

void Catalog::remove_cache(CacheId cache) {
  Owner& owner = *std::exchange(by_cache_[cache], nullptr);
  owner.cache.reset();
  owner.is_listed = false;
  if (std::erase(unnoted_, cache) != 0) owner.lacks_note = true;
  std::erase_if(owners_, [](const auto& each) {
    return !each.second.cache && !each.second.is_listed && each.second.records == 0;
  });
}

Holdings Catalog::list(const Key& identity) {
  const auto found = owners_.find(identity);
  if (found == owners_.end()) return {};
  Owner& owner = found->second;
  owner.is_listed = true;
  owner.lost.clear();
  Holdings held{owner.epoch, {}, owner.mark};
  Cursor cursor;
  scan(owner.newest, cursor, SIZE_MAX, [&](std::uint32_t part, const Key& key, Position position) {
    held.parts.push_back({key, cell_at(position).write, part});
  });
  return held;
}

Position Catalog::find(CacheId cache, const Key& key, std::uint32_t part) {
  return look_up(by_cache_[cache]->newest[part], key);
}

std::optional<CacheId> Catalog::cache_served_by(const Region& region, std::uint32_t cell) {
  const Cell& record = region.cells[cell];
  if (!record.starts_record() || record.size_bytes == 0) return std::nullopt;
  Owner& owner = owners_.at(record.identity);
  if (record.epoch != owner.epoch) return std::nullopt;
  const Position newest = look_up(owner.newest[record.part], record.key);
  return newest == position_of(region.number, cell) ? owner.cache : std::nullopt;
}

Checksums Catalog::checksums_at(Position position) {
  const Image& cells = region_at(position).cells;
  const std::uint32_t first = cell_of(position);
  Checksums checksums(divide_up(cells[first].size_bytes, piece_bytes));
  for (std::uint32_t piece = 0; piece < checksums.size(); ++piece) {
    const auto ordinal = static_cast<std::uint32_t>(piece / pieces_per_cell);
    checksums[piece] = cells[first + ordinal].checksums[piece % pieces_per_cell];
  }
  return checksums;
}

bool Catalog::enter(Owner& owner, const Cell& cell, Position position) {
  const auto [newest, is_first] = owner.newest[cell.part].insert(cell.key, position);
  if (newest == nullptr || is_first) return is_first;
  const Position before = std::exchange(*newest, position);
  KeyTable<Position>& older = owner.older[cell.part];
  if (const Position oldest = take(older, cell.key); oldest != nowhere) blank(oldest);
  if (cell_at(before).write != cell.write || !older.insert(cell.key, before).second) blank(before);
  return true;
}

bool Catalog::append(Region& region, CacheId cache, const Written& part, std::uint64_t offset,
                     std::uint64_t size_bytes, std::span<const std::uint32_t> checksums) {
  Owner& owner = *by_cache_[cache];
  const Cell cell{.identity = owner.identity,
                  .epoch = owner.epoch,
                  .key = part.key,
                  .write = part.write,
                  .offset = offset,
                  .size_bytes = static_cast<std::uint32_t>(size_bytes),
                  .part = static_cast<std::uint16_t>(part.part)};
  const Position position = add_cells(region, cell, checksums);
  appended_bytes_ += size_bytes;
  if (enter(owner, cell, position)) return true;
  blank(position);
  return false;
}

void Catalog::note_epoch(Region* region) {
  Owner& owner = *by_cache_[unnoted_.back()];
  unnoted_.pop_back();
  owner.lacks_note = region == nullptr;
  if (region == nullptr) return;
  const Key mark{owner.mark.count, owner.mark.id};
  add_cells(*region, {.identity = owner.identity, .epoch = owner.epoch, .key = mark}, {});
  ++erasures_;
}

void Catalog::owe_note(CacheId cache) {
  if (std::ranges::count(unnoted_, cache) == 0) unnoted_.push_back(cache);
}

void Catalog::set_mark(CacheId cache, Mark mark) {
  if (std::exchange(by_cache_[cache]->mark, mark) != mark) owe_note(cache);
}

void Catalog::renew_notes() {
  for (Owner* owner : by_cache_) {
    if (owner == nullptr) continue;
    if (std::exchange(owner->lacks_note, false)) unnoted_.push_back(*owner->cache);
  }
}

Position Catalog::add_cells(Region& region, Cell cell, std::span<const std::uint32_t> checksums) {
  const std::uint32_t first = region.cells.size();
  region.cells.resize(first + cells_for(cell.size_bytes));
  for (std::uint32_t index = first; index < region.cells.size(); ++index, ++cell.ordinal) {
    const auto own = checksums.first(std::min(checksums.size(), pieces_per_cell));
    checksums = checksums.subspan(own.size());
    cell.checksums = {};
    std::ranges::copy(own, cell.checksums.begin());
    cell.seal = seal_of(cell, region.number, index);
    region.cells.set(index, cell);
  }
  ++region.records;
  ++owners_.at(cell.identity).records;
  region.needs_sync = true;
  ++changes_;
  return position_of(region.number, first);
}

void Catalog::blank(Region& region, std::uint32_t cell) {
  const std::uint32_t end = cell + cells_for(region.cells[cell].size_bytes);
  --owners_.at(region.cells[cell].identity).records;
  for (; cell < end; ++cell) region.cells.set(cell, {});
  --region.records;
  region.needs_sync = true;
  ++erasures_;
  ++changes_;
}

void Catalog::remove(CacheId cache, std::span<const Item> items) {
  Owner& owner = *by_cache_[cache];
  for (const Item& item : items) {
    for (auto* table : {&owner.newest[item.part], &owner.older[item.part]}) {
      if (const Position position = take(*table, item.key); position != nowhere) blank(position);
    }
  }
}

void Catalog::reset(CacheId cache, Epoch epoch) {
  by_cache_[cache]->epoch = epoch;
  by_cache_[cache]->clear();
  owe_note(cache);
  sweep_cursor_ = 0;
}

void Catalog::sweep() {
  if (!needs_sweep()) return;
  std::size_t budget = batch_items;
  for (auto next = regions.lower_bound(region_of(sweep_cursor_)); next != regions.end(); ++next) {
    Region& region = next->second;
    std::uint32_t index = region.number == region_of(sweep_cursor_) ? cell_of(sweep_cursor_) : 0;
    for (; index < region.cells.size(); ++index) {
      if (budget-- == 0) {
        sweep_cursor_ = position_of(region.number, index);
        return;
      }
      const Cell& cell = region.cells[index];
      if (cell.starts_record() && cell.epoch != owners_.at(cell.identity).epoch) {
        blank(region, index);
      }
    }
  }
  sweep_cursor_ = nowhere;
}

void Catalog::discard(Region& region, std::uint32_t cell, Cause cause) {
  const Cell record = region.cells[cell];
  if (!record.starts_record()) return;
  blank(region, cell);
  Owner& owner = owners_.at(record.identity);
  if (record.epoch != owner.epoch) return;
  if (record.size_bytes == 0) {
    if (mark_of(record) != owner.mark) return;
    // After a fault, writing it again at once would only repeat that.
    owner.lacks_note = !owner.cache || cause != Cause::age;
    if (!owner.lacks_note) owe_note(*owner.cache);
    return;
  }

  const Position position = position_of(region.number, cell);
  const Position older = take(owner.older[record.part], record.key);
  if (older == position) return;
  KeyTable<Position>& newest = owner.newest[record.part];
  KVACTOR_ASSERT(look_up(newest, record.key) == position);
  if (older != nowhere) {
    *newest.find(record.key) = older;
    return;
  }
  newest.erase(record.key);
  const Written part{record.key, record.write, record.part};
  if (owner.cache) {
    losses_.push_back({*owner.cache, part, cause});
  } else if (owner.is_listed) {
    owner.lost.push_back(part);
  }
}

}  // namespace kvactor::core::disk
