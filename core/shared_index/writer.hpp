#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "core/model/item.hpp"
#include "core/shared_index/table.hpp"

namespace kvactor::core::shared_index {

/// Lists a node's stored parts in its shared index. The storage actor is its only user.
///
/// A part must be changed or erased here before its slot is used for anything else. A reader then
/// finds, after its copy, that the entry is not the one that it began with.
class Writer {
 public:
  /// Without memory, nothing is ever listed.
  explicit Writer(IndexMemory* memory);

  /// `on_disk` are the parts that the cache begins with.
  void open_cache(CacheId cache, const Key& identity, std::uint64_t epoch,
                  std::span<const Written> on_disk);
  // The calls below do nothing for a cache that is not open.
  void close_cache(CacheId cache);
  /// Hides all parts of the cache, and sets its position to 0.
  void reset(CacheId cache, std::uint64_t epoch);
  /// Says how far the cache has followed its cluster's removals. At 0, no other node reads it.
  void set_position(CacheId cache, std::uint64_t position);

  /// Lists a part that is in the pool. No other part in the pool may have the same `record`, and
  /// parts that are saved together should have consecutive ones.
  void put(CacheId cache, const Key& key, std::uint32_t part, std::uint32_t record,
           std::span<const std::uint64_t> slots, std::uint32_t slot_bytes);
  /// Lists a part that only the disk has.
  void put_on_disk(CacheId cache, const Key& key, std::uint32_t part);
  void erase(CacheId cache, const Key& key, std::uint32_t part);

  /// A slot of a part with several has been freed. This holds for closed caches too.
  void unlink(std::uint64_t slot);

  /// Each `sweep` erases some of the entries that `reset` and `close_cache` have hidden.
  [[nodiscard]] bool needs_sweep() const { return unswept_shards_ != 0; }
  void sweep();

 private:
  struct Cache {
    Key identity;
    /// 0 unless the cache is open.
    Tag tag = 0;
    std::uint64_t epoch = 0;
    std::uint64_t position = 0;
    bool has_listed_any = false;
    bool has_listed_all = true;
  };

  Cache* find(CacheId cache);
  Tag fresh_tag();
  void retire_tag(Cache& cache);
  bool put_part(Cache& cache, const Key& key, std::uint32_t part, std::uint32_t record = 0,
                std::uint64_t value = 0);
  void write_record(std::uint32_t record, const Key& key, Name name);
  void clear_record_of(const Key& key, Name name);
  void publish(const Cache& cache);

  IndexMemory* memory_;
  std::optional<Table> table_;
  /// The leading records, which have been given memory.
  std::span<Record> records_;
  std::vector<Cache> caches_;
  absl::flat_hash_set<Tag> live_tags_;
  Tag last_tag_ = 0;
  std::uint32_t last_version_ = 0;
  std::size_t unswept_shards_ = 0;
  std::size_t next_shard_ = 0;
};

}  // namespace kvactor::core::shared_index
