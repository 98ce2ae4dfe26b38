#include "core/shared_index/reader.hpp"

#include <algorithm>
#include <array>
#include <vector>

namespace kvactor::core::shared_index {
namespace {

/// Looks an entry up once. Returns false if the owner has changed its shard meanwhile.
[[gnu::always_inline]] inline bool try_find(std::byte* index, unsigned levels, std::uint64_t hash,
                                            const Key& key, Name name, Reader::Seen& seen) {
  std::uint64_t& word = header_of(index).states[shard_of(hash)];
  const ShardState state{read_word(word, std::memory_order_acquire)};
  if (state.is_changing() || state.level() >= levels) return false;
  Entry* entry = probe(table_of(index, shard_of(hash), state.level()), hash, key, name);
  if (entry == nullptr) return false;
  seen = {read_word(entry->label), read_word(entry->value)};
  std::atomic_thread_fence(std::memory_order_acquire);
  return read_word(word) == state.word;
}

}  // namespace

/// One call of `mark_listed`. It looks some items up in the table, and then follows their records
/// for as long as those are evenly spaced.
class Reader::Search {
 public:
  Search(const Reader& reader, Tag tag, std::span<const Item> items, std::span<std::uint16_t> marks,
         Marks mark, bool stop_at_miss)
      : reader_(reader),
        tag_(tag),
        items_(items),
        marks_(marks),
        mark_(mark),
        stop_at_miss_(stop_at_miss),
        parts_(block_end(items, 0)),
        records_(items.size()) {}

  bool run() {
    // The spacing of each part's records is known after two blocks. Where following them does not
    // pay, it is tried more and more rarely.
    for (std::size_t next = 0, count = 2 * parts_; next < items_.size() && !is_over_;) {
      const std::size_t end = std::min(next + count, items_.size());
      if (!look_up(next, end)) return false;
      next = is_over_ ? end : follow(end);
      count = next - end >= 4 * parts_ ? 2 * parts_ : 4 * count;
    }
    return true;
  }

 private:
  /// Lookups are begun this far ahead, so that their cache misses overlap.
  static constexpr std::size_t ahead = 32;

  /// Probing often goes on into the next cache lines, so those are fetched too.
  [[nodiscard]] std::uint64_t begin(const Item& item) const {
    const std::uint64_t hash = hash_of(item.key, name_of(tag_, item.part));
    const ShardState state{read_word(header_of(reader_.index_).states[shard_of(hash)])};
    const std::span<Entry> table =
        table_of(reader_.index_, shard_of(hash), std::min(state.level(), reader_.levels_ - 1));
    __builtin_prefetch(&table[hash & (table.size() - 1)]);
    __builtin_prefetch(&table[(hash + 2) & (table.size() - 1)]);
    __builtin_prefetch(&table[(hash + 4) & (table.size() - 1)]);
    return hash;
  }

  bool look_up(std::size_t first, std::size_t end) {
    std::array<std::uint64_t, ahead> hashes{};
    for (std::size_t i = first; i < std::min(first + ahead, end); ++i) {
      hashes[i % ahead] = begin(items_[i]);
    }
    for (std::size_t i = first; i < end; ++i) {
      const std::uint64_t hash = hashes[i % ahead];
      if (i + ahead < end) hashes[i % ahead] = begin(items_[i + ahead]);
      if (marks_[i] != 0) continue;
      const Name name = name_of(tag_, items_[i].part);
      Seen seen;
      if (!try_find(reader_.index_, reader_.levels_, hash, items_[i].key, name, seen)) {
        const std::optional<Seen> settled = reader_.find(hash, items_[i].key, name);
        if (!settled) return false;
        seen = *settled;
      }
      records_[i] = seen.detail();
      if (seen.exists()) {
        marks_[i] = seen.value != 0 ? mark_.in_pool : mark_.on_disk;
      } else if (stop_at_miss_) {
        return is_over_ = true;
      }
    }
    return true;
  }

  /// Returns the first item whose record is not where it is expected.
  std::size_t follow(std::size_t next) {
    for (; next < items_.size(); ++next) {
      const std::uint32_t expected = 2 * records_[next - parts_] - records_[next - 2 * parts_];
      if (marks_[next] != 0 || expected >= reader_.records_.size()) break;
      Record& record = reader_.records_[expected];
      const Item& item = items_[next];
      const Name name = name_of(tag_, item.part);
      const bool has_key = read_word(record.name, std::memory_order_acquire) == name &&
                           read_word(record.key_low) == item.key.low &&
                           read_word(record.key_high) == item.key.high;
      // The owner may have given the record to another part meanwhile.
      std::atomic_thread_fence(std::memory_order_acquire);
      if (!has_key || read_word(record.name) != name) break;
      records_[next] = expected;
      marks_[next] = mark_.in_pool;
    }
    return next;
  }

  const Reader& reader_;
  const Tag tag_;
  const std::span<const Item> items_;
  const std::span<std::uint16_t> marks_;
  const Marks mark_;
  const bool stop_at_miss_;
  /// The number of items in the first block, and so probably in each.
  const std::size_t parts_;
  std::vector<std::uint32_t> records_;
  bool is_over_ = false;
};

Reader::Reader(std::span<std::byte> index)
    : index_(index.data()), records_(records_of(index)), levels_(levels_in(index.size())) {
  if (levels_ != 0 && read_word(header_of(index_).format) != format) levels_ = 0;
  if (levels_ == 0) return;
  records_ =
      records_.first(std::min<std::size_t>(records_.size(), read_word(header_of(index_).records)));
}

std::optional<Reader::Seen> Reader::find(std::uint64_t hash, const Key& key, Name name) const {
  // A change takes a few of these attempts, unless the owner has lost its processor.
  constexpr int most_attempts = 256;
  Seen seen;
  for (int attempt = 0; levels_ != 0 && attempt < most_attempts; ++attempt) {
    if (try_find(index_, levels_, hash, key, name, seen)) return seen;
  }
  return std::nullopt;
}

bool Reader::mark_listed(Tag tag, std::span<const Item> items, std::span<std::uint16_t> marks,
                         Marks mark, bool stop_at_miss) const {
  return levels_ != 0 &&
         (items.empty() || Search(*this, tag, items, marks, mark, stop_at_miss).run());
}

std::uint64_t Reader::cluster_pools() const {
  return levels_ == 0 ? 0 : read_word(header_of(index_).cluster_pools, std::memory_order_acquire);
}

}  // namespace kvactor::core::shared_index
