#include "core/shared_index/reader.hpp"

#include <array>

namespace kvactor::core::shared_index {

Reader::Reader(std::span<std::byte> index)
    : index_(index.data()), levels_(levels_in(index.size())) {
  if (levels_ != 0 && read_word(header_of(index_).format) != format) levels_ = 0;
}

std::optional<Reader::Seen> Reader::find(std::uint64_t hash, const Key& key, Name name) const {
  // A change takes a few of these attempts, unless the owner has lost its processor.
  constexpr int most_attempts = 256;
  for (int attempt = 0; levels_ != 0 && attempt < most_attempts; ++attempt) {
    std::uint64_t& word = header_of(index_).states[shard_of(hash)];
    const ShardState state{read_word(word, std::memory_order_acquire)};
    if (state.is_changing() || state.level() >= levels_) continue;
    Seen seen;
    Entry* entry = probe(table_of(index_, shard_of(hash), state.level()), hash, key, name);
    if (entry != nullptr && read_word(entry->label) != 0) {
      seen = {read_word(entry->label), read_word(entry->value)};
    }
    std::atomic_thread_fence(std::memory_order_acquire);
    if (entry != nullptr && read_word(word) == state.word) return seen;
  }
  return std::nullopt;
}

/// Probing often goes on into the next cache line, so that is fetched too.
void Reader::prefetch(std::uint64_t hash) const {
  const unsigned level = ShardState{read_word(header_of(index_).states[shard_of(hash)])}.level();
  if (level >= levels_) return;
  const std::span<Entry> table = table_of(index_, shard_of(hash), level);
  __builtin_prefetch(&table[hash & (table.size() - 1)]);
  __builtin_prefetch(&table[(hash + 2) & (table.size() - 1)]);
}

bool Reader::mark_listed(Tag tag, std::span<const Item> items, std::span<std::uint16_t> marks,
                         std::uint16_t mark, bool stop_at_miss) const {
  if (levels_ == 0) return false;
  // Lookups are begun this far ahead, so that their cache misses overlap.
  constexpr std::size_t ahead = 32;
  std::array<std::uint64_t, ahead> hashes{};
  const auto begin = [&](std::size_t i) {
    if (i >= items.size() || marks[i] != 0) return;
    prefetch(hashes[i % ahead] = hash_of(items[i].key, name_of(tag, items[i].part)));
  };
  for (std::size_t i = 0; i < ahead; ++i) begin(i);
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::uint64_t hash = hashes[i % ahead];
    begin(i + ahead);
    if (marks[i] != 0) continue;
    const std::optional<Seen> seen = find(hash, items[i].key, name_of(tag, items[i].part));
    if (!seen) return false;
    if (seen->exists()) {
      marks[i] = mark;
    } else if (stop_at_miss) {
      break;
    }
  }
  return true;
}

std::uint64_t Reader::cluster_pools() const {
  return levels_ == 0 ? 0 : read_word(header_of(index_).cluster_pools, std::memory_order_acquire);
}

}  // namespace kvactor::core::shared_index
