#include "core/shared_index/writer.hpp"

#include "core/model/limits.hpp"

namespace kvactor::core::shared_index {

Writer::Writer(IndexMemory* memory) {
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
    put_part(opened, each.key, static_cast<std::uint32_t>(each.part), 0);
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
bool Writer::put_part(Cache& cache, const Key& key, std::uint32_t part, std::uint64_t value) {
  cache.has_listed_any = true;
  return table_->put(key, name_of(cache.tag, part), ++last_version_, value) ||
         !std::exchange(cache.has_listed_all, false);
}

void Writer::put(CacheId cache, const Key& key, std::uint32_t part,
                 std::span<const std::uint64_t> slots, std::uint32_t slot_bytes) {
  Cache* const found = find(cache);
  if (found == nullptr) return;
  std::uint64_t value = slots.empty() ? 0 : slots[0] | in_pool | (slots.size() > 1 ? has_links : 0);
  for (std::size_t i = 1; i < slots.size(); ++i) {
    // Without room for a link, readers leave the part to the actors, as if it were on disk.
    if (!table_->put({0, slots[i - 1]}, link_entry, slot_bytes, slots[i])) value = 0;
  }
  if (!put_part(*found, key, part, value)) publish(*found);
}

void Writer::unlink(std::uint64_t slot) {
  if (table_) table_->erase({0, slot}, link_entry);
}

void Writer::erase(CacheId cache, const Key& key, std::uint32_t part) {
  if (const Cache* found = find(cache)) table_->erase(key, name_of(found->tag, part));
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
