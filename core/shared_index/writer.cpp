#include "core/shared_index/writer.hpp"

#include <algorithm>
#include <utility>

#include "core/model/limits.hpp"

namespace kvactor::core::shared_index {

Writer::Writer(IndexMemory* memory) : memory_(memory) {
  if (memory != nullptr && levels_in(memory->bytes().size()) != 0) table_.emplace(*memory);
}

Writer::Cache* Writer::find(CacheId cache) {
  return cache < caches_.size() && caches_[cache].tag != 0 ? &caches_[cache] : nullptr;
}

/// A tag comes round again only after a million others, and its entries are swept long before.
Tag Writer::fresh_tag() {
  for (;;) {
    last_tag_ = last_tag_ % (tag_limit - 1) + 1;
    if (live_tags_.insert(last_tag_).second) return last_tag_;
  }
}

void Writer::retire_tag(Cache& cache) {
  live_tags_.erase(std::exchange(cache.tag, 0));
  if (cache.has_listed_any) unswept_shards_ = shards;
}

/// Readers do not use a cache whose entry has found no room.
void Writer::publish(const Cache& cache) {
  const std::uint32_t detail = cache.tag | (cache.has_listed_all ? is_complete : 0);
  table_->put(cache.identity, epoch_entry, detail, cache.epoch);
  table_->put(cache.identity, position_entry, detail, cache.position);
}

void Writer::open_cache(CacheId cache, const Key& identity, std::uint64_t epoch,
                        std::span<const Written> on_disk) {
  if (!table_) return;
  if (cache >= caches_.size()) caches_.resize(std::size_t{cache} + 1);
  Cache& opened = caches_[cache] = {identity, fresh_tag(), epoch};
  for (const Written& each : on_disk) {
    put_part(opened, each.key, static_cast<std::uint32_t>(each.part));
  }
  publish(opened);
}

void Writer::close_cache(CacheId cache) {
  Cache* const closed = find(cache);
  if (closed == nullptr) return;
  table_->erase(closed->identity, epoch_entry);
  table_->erase(closed->identity, position_entry);
  retire_tag(*closed);
}

void Writer::reset(CacheId cache, std::uint64_t epoch) {
  Cache* const emptied = find(cache);
  if (emptied == nullptr) return;
  const Tag tag = fresh_tag();
  retire_tag(*emptied);
  publish(*emptied = {emptied->identity, tag, epoch});
}

void Writer::set_position(CacheId cache, std::uint64_t position) {
  Cache* const found = find(cache);
  if (found == nullptr) return;
  found->position = position;
  publish(*found);
}

/// Returns false if this is the first part of the cache that has found no room.
bool Writer::put_part(Cache& cache, const Key& key, std::uint32_t part, std::uint32_t record,
                      std::uint64_t value) {
  cache.has_listed_any = true;
  const Name name = name_of(cache.tag, part);
  clear_record_of(key, name);
  if (!table_->put(key, name, record, value)) return !std::exchange(cache.has_listed_all, false);
  if (value != 0) write_record(record, key, name);
  return true;
}

/// A part whose record finds no room is still found in the table.
void Writer::write_record(std::uint32_t record, const Key& key, Name name) {
  constexpr std::size_t records_at_a_time = 1024;
  const std::span<Record> all = records_of(memory_->bytes());
  if (record >= records_.size()) {
    const auto more = all.first(std::min(all.size(), record + records_at_a_time));
    if (record >= more.size() ||
        !memory_->commit(std::as_writable_bytes(more.subspan(records_.size())), false))
      return;
    records_ = more;
    write_word(header_of(memory_->bytes().data()).records, more.size());
  }
  // It may still have a part that a reset has hidden.
  write_word(records_[record].name, 0);
  std::atomic_thread_fence(std::memory_order_release);
  write_word(records_[record].key_high, key.high);
  write_word(records_[record].key_low, key.low);
  write_word(records_[record].name, name, std::memory_order_release);
}

void Writer::clear_record_of(const Key& key, Name name) {
  const Entry* entry = table_->find(key, name);
  if (entry == nullptr || entry->value == 0) return;
  if (const std::uint64_t record = entry->label >> 32U; record < records_.size()) {
    write_word(records_[record].name, 0);
  }
}

void Writer::put(CacheId cache, const Key& key, std::uint32_t part, std::uint32_t record,
                 std::span<const std::uint64_t> slots, std::uint32_t slot_bytes) {
  Cache* const found = find(cache);
  if (found == nullptr) return;
  // If its slots cannot be listed, readers leave the part to the actors, as if it were on disk.
  bool is_located = slots[0] < Location::offset_limit;
  for (std::size_t i = 1; i < slots.size(); ++i) {
    is_located = is_located && table_->put({0, slots[i - 1]}, link_entry, slot_bytes, slots[i]);
  }
  const Location location{slots[0], ++last_version_, slots.size() > 1};
  if (!put_part(*found, key, part, record, is_located ? location.pack() : 0)) publish(*found);
}

void Writer::put_on_disk(CacheId cache, const Key& key, std::uint32_t part) {
  Cache* const found = find(cache);
  if (found != nullptr && !put_part(*found, key, part)) publish(*found);
}

void Writer::unlink(std::uint64_t slot) {
  if (table_) table_->erase({0, slot}, link_entry);
}

void Writer::erase(CacheId cache, const Key& key, std::uint32_t part) {
  const Cache* found = find(cache);
  if (found == nullptr) return;
  clear_record_of(key, name_of(found->tag, part));
  table_->erase(key, name_of(found->tag, part));
}

void Writer::sweep() {
  const auto is_hidden = [this](Name name) {
    return tag_in(name) != 0 && !live_tags_.contains(tag_in(name));
  };
  for (std::size_t visited = 0; needs_sweep() && visited < batch_items; --unswept_shards_) {
    visited += table_->erase_if(next_shard_++ % shards, is_hidden);
  }
}

}  // namespace kvactor::core::shared_index
