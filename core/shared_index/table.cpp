#include "core/shared_index/table.hpp"

#include "core/assert.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::core::shared_index {
namespace {

void write_entry(Entry& to, const Entry& from) {
  write_word(to.key_high, from.key_high);
  write_word(to.key_low, from.key_low);
  write_word(to.label, from.label);
  write_word(to.value, from.value);
}

Key key_in(const Entry& entry) {
  return {entry.key_high, entry.key_low};
}

std::uint64_t hash_in(const Entry& entry) {
  return hash_of(key_in(entry), static_cast<Name>(entry.label));
}

}  // namespace

/// Keeps a shard's version odd while it lives, so that readers discard what they have seen of it.
class Table::Change {
 public:
  Change(std::byte* index, std::size_t shard) : state_(header_of(index).states[shard]) {
    write_word(state_, state_ + ShardState::version_step);
    std::atomic_thread_fence(std::memory_order_release);
  }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change() { write_word(state_, state_ + ShardState::version_step, std::memory_order_release); }

 private:
  std::uint64_t& state_;
};

Table::Table(IndexMemory& memory)
    : memory_(memory), index_(memory.bytes().data()), shards_at_(levels_in(memory.bytes().size())) {
  KVACTOR_ASSERT(!shards_at_.empty());
  shards_at_.front() = shards;
  write_word(header_of(index_).format, format, std::memory_order_release);
}

unsigned Table::level_of(std::size_t shard) const {
  return ShardState{header_of(index_).states[shard]}.level();
}

std::span<Entry> Table::entries_of(std::size_t shard) const {
  return table_of(index_, shard, level_of(shard));
}

const Entry* Table::find(const Key& key, Name name) const {
  const std::uint64_t hash = hash_of(key, name);
  const Entry* entry = probe(entries_of(shard_of(hash)), hash, key, name);
  return entry->label != 0 ? entry : nullptr;
}

bool Table::put(const Key& key, Name name, std::uint32_t detail, std::uint64_t value) {
  const std::uint64_t hash = hash_of(key, name);
  const std::size_t shard = shard_of(hash);
  Entry* entry = probe(entries_of(shard), hash, key, name);
  if (entry->label == 0) {
    // A shard doubles when it is three quarters full. One that cannot is filled to seven eighths.
    const std::size_t capacity = entries_of(shard).size();
    if (sizes_[shard] >= capacity * 3 / 4 && grow(shard)) {
      entry = probe(entries_of(shard), hash, key, name);
    } else if (sizes_[shard] >= capacity * 7 / 8) {
      return false;
    }
    ++sizes_[shard];
  }
  const Change change(index_, shard);
  write_entry(*entry, {key.high, key.low, std::uint64_t{detail} << 32U | name, value});
  return true;
}

/// Readers go on using the old table while the new one is filled.
bool Table::grow(std::size_t shard) {
  const unsigned level = level_of(shard);
  if (level + 1 == shards_at_.size()) return false;
  const std::span<Entry> larger = table_of(index_, shard, level + 1);
  // Lookups in a large table on small pages would mostly wait for the page tables.
  const bool is_large = level_bytes(level + 1) >= huge_page_bytes;
  if (!memory_.commit(std::as_writable_bytes(larger), is_large)) return false;
  for (const Entry& entry : entries_of(shard)) {
    if (entry.label == 0) continue;
    write_entry(*probe(larger, hash_in(entry), key_in(entry), static_cast<Name>(entry.label)),
                entry);
  }
  std::uint64_t& state = header_of(index_).states[shard];
  write_word(state, state + 1, std::memory_order_release);

  --shards_at_[level];
  ++shards_at_[level + 1];
  for (; shards_at_[lowest_level_] == 0; ++lowest_level_) {
    const std::uint64_t size_bytes = level_bytes(lowest_level_);
    memory_.discard(memory_.bytes().subspan(size_bytes, size_bytes));
  }
  return true;
}

void Table::erase(const Key& key, Name name) {
  const std::uint64_t hash = hash_of(key, name);
  const std::span<Entry> entries = entries_of(shard_of(hash));
  const Entry* entry = probe(entries, hash, key, name);
  if (entry->label != 0) erase_at(shard_of(hash), static_cast<std::size_t>(entry - entries.data()));
}

/// Later entries move back into the gap, so that probing never has to pass a vacant entry.
void Table::erase_at(std::size_t shard, std::size_t position) {
  const std::span<Entry> entries = entries_of(shard);
  const std::size_t mask = entries.size() - 1;
  const Change change(index_, shard);
  std::size_t gap = position;
  for (std::size_t next = (gap + 1) & mask; entries[next].label != 0; next = (next + 1) & mask) {
    if (((next - hash_in(entries[next])) & mask) < ((next - gap) & mask)) continue;
    write_entry(entries[gap], entries[next]);
    gap = next;
  }
  write_entry(entries[gap], {});
  --sizes_[shard];
}

std::size_t Table::erase_if(std::size_t shard, absl::FunctionRef<bool(Name)> is_unwanted) {
  const std::span<Entry> entries = entries_of(shard);
  for (std::size_t position = 0; position < entries.size(); ++position) {
    while (entries[position].label != 0 &&
           is_unwanted(static_cast<Name>(entries[position].label))) {
      erase_at(shard, position);
    }
  }
  return entries.size();
}

}  // namespace kvactor::core::shared_index
