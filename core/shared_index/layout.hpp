#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kvactor/key.hpp"
#include "kvactor/units.hpp"

// The layout of a shared index, which is a contract between processes. Any change to this file
// that an older reader would misread needs a new `format`.
//
// The index is a hash table with linear probing, cut into shards that double one at a time. All
// tables of one size are a level, and lie side by side. A level of S bytes begins at offset S:
//
//     | header | level 0 | level 1 | level 2 ... | records
//     0        32 KiB    64 KiB    128 KiB       the last power of two
//
// Only what is in use takes memory. Every word is read and written atomically.

namespace kvactor::core::shared_index {

/// "kvindex", and the version of the layout.
inline constexpr std::uint64_t format = 0x6b76'696e'6465'7802;

inline constexpr std::size_t shards = 256;

struct Header {
  std::uint64_t format;
  /// If the owner leads a cluster: the sum of `pool_digest` over the nodes that have a pool.
  std::uint64_t cluster_pools;
  /// How many records have memory. Reading any other would give it memory too.
  std::uint64_t records;
  /// A `ShardState` for each shard.
  std::uint64_t states[shards];  // NOLINT(modernize-avoid-c-arrays): it is shared memory
};

/// A shard's level, and a version that is odd while the owner changes the shard.
struct ShardState {
  static constexpr std::uint64_t version_step = 256;

  [[nodiscard]] unsigned level() const { return word % version_step; }
  [[nodiscard]] bool is_changing() const { return (word & version_step) != 0; }

  std::uint64_t word = 0;
};

/// Names one epoch of one cache within an index. A reset gives the cache a new tag, which hides
/// all its entries at once. No cache has tag 0.
using Tag = std::uint32_t;
inline constexpr Tag tag_limit = 1U << 20U;

/// What tells the entries of one key apart. It is 0 in a vacant entry.
using Name = std::uint32_t;

constexpr Name name_of(Tag tag, std::uint32_t part) {
  return tag << 12U | part;
}
constexpr Tag tag_in(Name name) {
  return name >> 12U;
}

/// Each open cache has these two entries, whose key is its identity. Their `detail` is its tag,
/// plus `is_complete` if the index lists all its parts. Their `value` is what they are named after.
inline constexpr Name epoch_entry = 1;
inline constexpr Name position_entry = 2;
inline constexpr std::uint32_t is_complete = tag_limit;

/// Each slot of a part but the last has such an entry, whose key is {0, the slot's offset}. Its
/// `detail` is the size of the slot, and its `value` the offset of the next.
inline constexpr Name link_entry = 3;

/// The `value` of a part is 0 if only the disk has it. Otherwise it is a packed `Location`, and the
/// part's `detail` is the number of its `Record`.
struct Location {
  static constexpr std::uint64_t offset_unit = 64;
  static constexpr std::uint64_t offset_limit = offset_unit << 36U;

  static constexpr Location unpack(std::uint64_t value) {
    return {(value >> 28U) * offset_unit, static_cast<std::uint32_t>(value >> 2U),
            (value & 2U) != 0};
  }
  [[nodiscard]] constexpr std::uint64_t pack() const {
    return offset / offset_unit << 28U | version % (1U << 26U) << 2U | (has_links ? 2U : 0U) | 1U;
  }

  /// Of its first slot in the pool.
  std::uint64_t offset = 0;
  /// It is new each time that any slot of the part changes. Only its low bits are packed.
  std::uint32_t version = 0;
  bool has_links = false;
};

/// A part in the pool, once more. Parts that were saved together have evenly spaced records, so a
/// match reads a prefix from them like an array, where the table costs a cache miss for each key.
struct Record {
  std::uint64_t key_high;
  std::uint64_t key_low;
  /// 0 if the record is vacant.
  std::uint64_t name;
};

struct Entry {
  std::uint64_t key_high;
  std::uint64_t key_low;
  /// The name, with the detail in the upper half.
  std::uint64_t label;
  std::uint64_t value;
};

inline constexpr std::uint64_t first_level_entries = 4;
inline constexpr std::uint64_t first_level_bytes = first_level_entries * shards * sizeof(Entry);
static_assert(sizeof(Header) <= first_level_bytes);

constexpr std::uint64_t shard_entries(unsigned level) {
  return first_level_entries << level;
}
constexpr std::uint64_t level_bytes(unsigned level) {
  return first_level_bytes << level;
}
/// The number of levels that fit in an index of this size.
constexpr unsigned levels_in(std::uint64_t index_bytes) {
  return static_cast<unsigned>(std::bit_width(index_bytes / (2 * first_level_bytes)));
}

/// The address space for the index of a node. It has room for a pool of tiny parts and a disk of
/// small ones, up to 58 million parts.
constexpr std::uint64_t index_bytes_for(std::uint64_t pool_bytes, std::uint64_t disk_bytes) {
  const std::uint64_t levels_bytes = std::bit_floor(std::clamp<std::uint64_t>(
      2 * std::min<std::uint64_t>(pool_bytes, 4_GiB) + disk_bytes / 32, 1_MiB, 4_GiB));
  return levels_bytes + levels_bytes / 2 / sizeof(Entry) * sizeof(Record);
}

inline Header& header_of(std::byte* index) {
  return *reinterpret_cast<Header*>(index);
}
inline std::span<Record> records_of(std::span<std::byte> index) {
  const std::span<std::byte> rest = index.subspan(std::bit_floor(index.size()));
  return {reinterpret_cast<Record*>(rest.data()), rest.size() / sizeof(Record)};
}
inline std::span<Entry> table_of(std::byte* index, std::size_t shard, unsigned level) {
  return {reinterpret_cast<Entry*>(index + level_bytes(level)) + shard * shard_entries(level),
          shard_entries(level)};
}

/// Callers' keys may be as regular as 1, 2, 3. The top byte of the hash picks the shard, and its
/// low bits pick the entry at which probing begins.
inline std::uint64_t hash_of(const Key& key, Name name) {
  const auto fold = [](std::uint64_t left, std::uint64_t right) {
    __extension__ const auto product = static_cast<unsigned __int128>(left) * right;
    return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64U);
  };
  return fold(fold(key.high ^ 0x9e3779b97f4a7c15U, key.low ^ 0xc2b2ae3d27d4eb4fU) ^ name,
              0xff51afd7ed558ccdU);
}
constexpr std::size_t shard_of(std::uint64_t hash) {
  return hash >> 56U;
}

inline std::uint64_t read_word(std::uint64_t& word,
                               std::memory_order order = std::memory_order_relaxed) {
  return std::atomic_ref(word).load(order);
}
inline void write_word(std::uint64_t& word, std::uint64_t value,
                       std::memory_order order = std::memory_order_relaxed) {
  std::atomic_ref(word).store(value, order);
}

/// Finds the entry with this key and name, or else the vacant one where it would go. Returns null
/// if there is neither, which only a damaged or changing table can cause.
inline Entry* probe(std::span<Entry> table, std::uint64_t hash, const Key& key, Name name) {
  for (std::size_t step = 0; step < table.size(); ++step) {
    Entry& entry = table[(hash + step) & (table.size() - 1)];
    const auto found = static_cast<Name>(read_word(entry.label));
    if (found == 0 || (found == name && read_word(entry.key_low) == key.low &&
                       read_word(entry.key_high) == key.high)) {
      return &entry;
    }
  }
  return nullptr;
}

}  // namespace kvactor::core::shared_index
