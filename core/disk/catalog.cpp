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

bool starts_text(const Region& region, std::uint32_t cell) {
  const Cell& head = region.cells[cell];
  return head.starts_record() && head.size_bytes == 0 &&
         kind_of(head, region.format) == RecordKind::text;
}

}  // namespace

void Catalog::KnownCache::set_parts(std::size_t parts) {
  if (parts <= newest.size()) return;
  newest.resize(parts);
  older.resize(parts);
}

void Catalog::KnownCache::clear() {
  mark = {};
  for (auto& table : newest) table = {};
  for (auto& table : older) table = {};
}

Catalog::KnownCache& Catalog::find_or_add(const Key& identity) {
  KnownCache& known = by_identity_[identity];
  known.identity = identity;
  return known;
}

std::map<Key, Holdings> Catalog::restore() {
  for (auto& [number, region] : regions) restore(region);
  while (needs_sweep()) sweep();
  std::erase_if(by_identity_, [](const auto& each) { return each.second.records == 0; });
  std::map<Key, Holdings> holdings;
  for (const auto& [identity, known] : by_identity_) holdings[identity] = list(identity);
  return holdings;
}

/// A crash during a reset leaves records of two epochs. The later epoch wins.
void Catalog::restore(Region& region) {
  constexpr std::uint32_t cells_ahead = 16;
  KnownCache* known = nullptr;
  for (std::uint32_t index = 0; index < region.cells.size(); ++index) {
    const Cell& cell = region.cells[index];
    if (!cell.starts_record()) continue;
    if (known == nullptr || known->identity != cell.identity) known = &find_or_add(cell.identity);
    if (starts_text(region, index)) {
      Text text = std::get<Text>(record_at(region, index).contents);
      if (text.tenant != no_tenant) continue;
      known->spec_text = std::move(text.text);
      known->text_region = region.number;
      continue;
    }
    if (known->records == 0) known->epoch = cell.epoch;
    ++known->records;
    if (cell.epoch != known->epoch) sweep_cursor_ = 0;
    if (cell.epoch > known->epoch) {
      known->epoch = cell.epoch;
      known->clear();
    }
    if (cell.size_bytes == 0) {
      const Note note = std::get<Note>(record_at(region, index).contents);
      known->store_position = note.store_position;
      if (cell.epoch == known->epoch) known->mark = std::max(known->mark, note.mark);
    }
    if (cell.size_bytes == 0 || cell.epoch != known->epoch) continue;

    known->set_parts(cell.part + 1U);
    if (index + cells_ahead < region.cells.size()) {
      const Cell& soon = region.cells[index + cells_ahead];
      if (soon.part < known->newest.size()) {
        __builtin_prefetch(known->newest[soon.part].slot_address(soon.key));
      }
    }
    if (!make_newest(*known, cell, position_of(region.number, index))) throw std::bad_alloc();
  }
}

void Catalog::add_cache(CacheId cache, const Key& identity, std::size_t parts,
                        std::string spec_text) {
  if (cache >= by_cache_.size()) by_cache_.resize(std::size_t{cache} + 1);
  KVACTOR_ASSERT(by_cache_[cache] == nullptr);
  KnownCache& known = find_or_add(identity);
  known.cache = cache;
  if (!spec_text.empty()) known.spec_text = std::move(spec_text);
  known.set_parts(parts);
  by_cache_[cache] = &known;
  if (std::exchange(known.lacks_note, false)) unnoted_.push_back(cache);
  for (const Written& part : std::exchange(known.lost, {})) {
    if (part.part < parts) losses_.push_back({cache, part, Cause::age});
  }
}

void Catalog::remove_cache(CacheId cache) {
  KnownCache& known = *std::exchange(by_cache_[cache], nullptr);
  known.cache.reset();
  known.is_listed = false;
  if (std::erase(unnoted_, cache) != 0) known.lacks_note = true;
  std::erase_if(by_identity_, [](const auto& each) {
    return !each.second.cache && !each.second.is_listed && each.second.records == 0;
  });
}

Holdings Catalog::list(const Key& identity) {
  const auto found = by_identity_.find(identity);
  if (found == by_identity_.end()) return {};
  KnownCache& known = found->second;
  known.is_listed = true;
  known.lost.clear();
  Holdings held{known.epoch, {}, known.mark, known.store_position, known.spec_text};
  Cursor cursor;
  scan(known.newest, cursor, SIZE_MAX, [&](std::uint32_t part, const Key& key, Position position) {
    held.parts.push_back({key, cell_at(position).write, part});
  });
  return held;
}

std::optional<Standing> Catalog::standing_of(const Key& identity) const {
  const auto found = by_identity_.find(identity);
  if (found == by_identity_.end()) return std::nullopt;
  return Standing{found->second.epoch, found->second.mark, found->second.store_position};
}

Position Catalog::find(CacheId cache, const Key& key, std::uint32_t part) {
  return look_up(by_cache_[cache]->newest[part], key);
}

std::optional<CacheId> Catalog::cache_served_by(const Region& region, std::uint32_t cell) {
  const Cell& record = region.cells[cell];
  if (!record.starts_record() || record.size_bytes == 0) return std::nullopt;
  KnownCache& known = by_identity_.at(record.identity);
  if (record.epoch != known.epoch) return std::nullopt;
  const Position newest = look_up(known.newest[record.part], record.key);
  return newest == position_of(region.number, cell) ? known.cache : std::nullopt;
}

Record Catalog::record_at(const Region& region, std::uint32_t cell) {
  const std::uint32_t count = cells_of(region.cells[cell], region.format);
  return decode(region.cells.run(cell, count, buffer_), region.format);
}

PartDescriptor Catalog::descriptor_at(Position position) {
  const Region& region = region_at(position);
  PartDescriptor descriptor =
      std::get<PartRecord>(record_at(region, cell_of(position)).contents).descriptor;
  if (region.format == Format::first) descriptor.saved_at = region.modified_at;
  return descriptor;
}

bool Catalog::make_newest(KnownCache& known, const Cell& cell, Position position) {
  const auto [newest, is_first] = known.newest[cell.part].insert(cell.key, position);
  if (newest == nullptr || is_first) return is_first;
  const Position before = std::exchange(*newest, position);
  KeyTable<Position>& older = known.older[cell.part];
  if (const Position oldest = take(older, cell.key); oldest != nowhere) blank(oldest);
  if (cell_at(before).write != cell.write || !older.insert(cell.key, before).second) blank(before);
  return true;
}

bool Catalog::append(Region& region, CacheId cache, const Item& item, std::uint64_t offset,
                     const PartDescriptor& descriptor) {
  KnownCache& known = *by_cache_[cache];
  const Position position = add_record(
      region, {known.identity, known.epoch, PartRecord{item.key, item.part, offset, descriptor}});
  ++region.records;
  ++known.records;
  appended_bytes_ += descriptor.size_bytes;
  if (make_newest(known, region.cells[cell_of(position)], position)) return true;
  blank(position);
  return false;
}

std::uint32_t Catalog::missing_text_cells(CacheId cache) const {
  const KnownCache& known = *by_cache_[cache];
  const bool is_there = !regions.empty() && known.text_region == regions.rbegin()->first;
  return is_there || known.spec_text.empty() ? 0 : cells_for_body(known.spec_text.size());
}

void Catalog::add_text(CacheId cache) {
  if (missing_text_cells(cache) == 0) return;
  KnownCache& known = *by_cache_[cache];
  Region& region = regions.rbegin()->second;
  add_record(region, {known.identity, {}, Text{no_tenant, known.spec_text}});
  known.text_region = region.number;
}

void Catalog::note_epoch(Region* region) {
  KnownCache& known = *by_cache_[unnoted_.back()];
  unnoted_.pop_back();
  known.lacks_note = region == nullptr;
  if (region == nullptr) return;
  add_record(*region, {known.identity, known.epoch, Note{known.mark, known.store_position}});
  ++region->records;
  ++known.records;
  ++erasures_;
}

void Catalog::schedule_note(CacheId cache) {
  if (std::ranges::count(unnoted_, cache) == 0) unnoted_.push_back(cache);
}

void Catalog::set_mark(CacheId cache, Mark mark) {
  if (std::exchange(by_cache_[cache]->mark, mark) != mark) schedule_note(cache);
}

void Catalog::set_store_position(CacheId cache, Mark position) {
  if (std::exchange(by_cache_[cache]->store_position, position) != position) schedule_note(cache);
}

void Catalog::erase_notes(CacheId cache) {
  KnownCache& known = *by_cache_[cache];
  known.mark = known.store_position = {};
  for (auto& [number, region] : regions) {
    for (std::uint32_t index = 0; index < region.cells.size(); ++index) {
      const Cell& cell = region.cells[index];
      if (cell.starts_record() && cell.size_bytes == 0 && cell.identity == known.identity &&
          !starts_text(region, index)) {
        blank(region, index);
      }
    }
  }
  schedule_note(cache);
}

void Catalog::retry_notes() {
  for (KnownCache* known : by_cache_) {
    if (known == nullptr) continue;
    if (std::exchange(known->lacks_note, false)) unnoted_.push_back(*known->cache);
  }
}

Position Catalog::add_record(Region& region, const Record& record) {
  KVACTOR_ASSERT(region.format == Format::current);
  const std::uint32_t first = region.cells.size();
  buffer_.clear();
  append_record(buffer_, region.number, record, first);
  region.cells.resize(first + static_cast<std::uint32_t>(buffer_.size()));
  for (std::uint32_t i = 0; i < buffer_.size(); ++i) region.cells.set(first + i, buffer_[i]);
  region.needs_sync = true;
  ++changes_;
  return position_of(region.number, first);
}

void Catalog::blank(Region& region, std::uint32_t cell) {
  if (!starts_text(region, cell)) {
    --by_identity_.at(region.cells[cell].identity).records;
    --region.records;
  }
  const std::uint32_t end = cell + cells_of(region.cells[cell], region.format);
  for (; cell < end; ++cell) region.cells.set(cell, {});
  region.needs_sync = true;
  ++erasures_;
  ++changes_;
}

void Catalog::remove(CacheId cache, std::span<const Item> items) {
  KnownCache& known = *by_cache_[cache];
  for (const Item& item : items) {
    for (auto* table : {&known.newest[item.part], &known.older[item.part]}) {
      if (const Position position = take(*table, item.key); position != nowhere) blank(position);
    }
  }
}

void Catalog::reset(CacheId cache, Epoch epoch) {
  by_cache_[cache]->epoch = epoch;
  by_cache_[cache]->clear();
  schedule_note(cache);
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
      if (cell.starts_record() && !starts_text(region, index) &&
          cell.epoch != by_identity_.at(cell.identity).epoch) {
        blank(region, index);
      }
    }
  }
  sweep_cursor_ = nowhere;
}

void Catalog::discard(Region& region, std::uint32_t cell, Cause cause) {
  const Cell record = region.cells[cell];
  if (!record.starts_record()) return;
  if (starts_text(region, cell)) return blank(region, cell);
  const Note note =
      record.size_bytes == 0 ? std::get<Note>(record_at(region, cell).contents) : Note();
  blank(region, cell);
  KnownCache& known = by_identity_.at(record.identity);
  if (record.epoch != known.epoch) return;
  if (record.size_bytes == 0) {
    if (note != Note{known.mark, known.store_position}) return;
    // A note that was lost to a fault waits for `retry_notes`, or the fault would repeat at once.
    known.lacks_note = !known.cache || cause != Cause::age;
    if (!known.lacks_note) schedule_note(*known.cache);
    return;
  }

  const Position position = position_of(region.number, cell);
  const Position older = take(known.older[record.part], record.key);
  if (older == position) return;
  KeyTable<Position>& newest = known.newest[record.part];
  KVACTOR_ASSERT(look_up(newest, record.key) == position);
  if (older != nowhere) {
    *newest.find(record.key) = older;
    return;
  }
  newest.erase(record.key);
  const Written part{record.key, record.write, record.part};
  if (known.cache) {
    losses_.push_back({*known.cache, part, cause});
  } else if (known.is_listed) {
    known.lost.push_back(part);
  }
}

}  // namespace kvactor::core::disk
