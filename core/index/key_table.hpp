#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <new>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <absl/hash/hash.h>

#include "core/index/hash_index.hpp"
#include "core/index/table_allocator.hpp"
#include "kvactor/key.hpp"

namespace kvactor::core {

/// Callers' keys may be as regular as 1, 2, 3, so a key is never used as its own hash.
struct KeyHash {
  std::size_t operator()(const Key& key) const {
    return absl::Hash<std::pair<std::uint64_t, std::uint64_t>>()({key.high, key.low});
  }
};

/// A map from keys to numbers, for millions of keys that come and go in chains.
///
/// Records lie in the order in which they were inserted, and a lookup first tries the neighbours of
/// the last record found. So a chain costs one hash lookup for each save that added to it, and is
/// otherwise read like an array. The most recently freed record is reused first, so a new chain
/// gets the adjacent records of an evicted one.
template <std::unsigned_integral Value>
class KeyTable {
 public:
  /// The one value that cannot be stored.
  static constexpr Value vacant = std::numeric_limits<Value>::max();

  [[nodiscard]] std::size_t size() const { return size_; }

  /// Whether the key is at or next to the last one found, so that `find` will be quick.
  [[nodiscard]] bool is_near(const Key& key) {
    for (const Position position : {last_ + 1, last_, last_ - 1}) {
      if (!holds(position, key)) continue;
      last_ = position;
      return true;
    }
    return false;
  }

  /// Returns the key's value, or null. The pointer is valid until the next insertion.
  [[nodiscard]] Value* find(const Key& key) {
    if (holds(last_, key) || is_near(key) || look_up(key)) return &at(last_).value;
    return nullptr;
  }

  /// Grows the table if inserting this key needs it. False if there is no memory for that.
  [[nodiscard]] bool make_room(const Key& key) noexcept try {
    if (index_.should_be_sharded()) shard_index();
    index_.make_room(KeyHash()(key));
    if (free_ == nowhere && records_ != nowhere) add_record();
    return free_ != nowhere;
  } catch (const std::bad_alloc&) {
    return false;
  }

  /// Inserts the key unless it is present. Returns its value, or null if memory has run out, and
  /// whether it was inserted.
  std::pair<Value*, bool> insert(const Key& key, Value value) {
    if (Value* found = find(key); found != nullptr || !make_room(key)) return {found, false};
    last_ = free_;
    Record& record = at(last_);
    free_ = static_cast<Position>(record.key.low);
    record = {key, value};
    index_.insert(KeyHash()(key), last_);
    ++size_;
    return {&record.value, true};
  }

  void erase(const Key& key) {
    if (find(key) == nullptr) return;
    index_.erase(KeyHash()(key), last_);
    at(last_) = {{0, std::exchange(free_, last_)}, vacant};
    --size_;
  }

  /// The number of records, vacant ones included. Records never change position, so a scan by
  /// position sees every key that stays in the table throughout.
  [[nodiscard]] std::size_t positions() const { return records_; }
  /// The value is `vacant` where there is no key.
  [[nodiscard]] std::pair<Key, Value> record(std::size_t position) {
    const Record& found = at(static_cast<Position>(position));
    return {found.key, found.value};
  }

  /// For prefetching: the index slot that a lookup of `key` reads first, or null.
  [[nodiscard]] const void* slot_address(const Key& key) const {
    return index_.address_of(KeyHash()(key));
  }
  /// For prefetching: the record that a lookup of `key` probably reads next, or null.
  [[nodiscard]] const void* record_address(const Key& key) {
    const Position position = index_.find(KeyHash()(key), [](Position /*any*/) { return true; });
    return position == nowhere ? nullptr : &at(position);
  }

 private:
  using Position = HashIndex::Position;
  static constexpr Position nowhere = HashIndex::nowhere;
  /// Three huge pages. Records are kept in chunks so that growth never moves more than one.
  static constexpr Position chunk_records = 1U << 18U;

  /// Vacant records form a free list: `key.low` has the position of the next.
  struct Record {
    Key key;
    Value value = vacant;
  };

  Record& at(Position position) {
    return chunks_[position / chunk_records][position % chunk_records];
  }

  bool holds(Position position, const Key& key) {
    return position < records_ && at(position).key == key && at(position).value != vacant;
  }

  bool look_up(const Key& key) {
    const Position position =
        index_.find(KeyHash()(key), [&](Position candidate) { return at(candidate).key == key; });
    if (position != nowhere) last_ = position;
    return position != nowhere;
  }

  void add_record() {
    if (chunks_.size() <= records_ / chunk_records) {
      chunks_.emplace_back().reserve(records_ == 0 ? 4 : chunk_records);
    }
    chunks_.back().push_back({{0, nowhere}, vacant});
    free_ = records_++;
  }

  void shard_index() {
    HashIndex sharded = HashIndex::sharded();
    for (Position position = 0; position < records_; ++position) {
      if (at(position).value == vacant) continue;
      const std::size_t hash = KeyHash()(at(position).key);
      sharded.make_room(hash);
      sharded.insert(hash, position);
    }
    index_ = std::move(sharded);
  }

  std::vector<std::vector<Record, TableAllocator<Record>>> chunks_;
  HashIndex index_;
  Position records_ = 0;
  Position free_ = nowhere;
  Position last_ = 0;
  std::size_t size_ = 0;
};

/// The position of a `scan` over the tables of all parts.
struct Cursor {
  std::uint32_t part = 0;
  std::size_t position = 0;
};

/// Calls `visit(part, key, value)`, which may change the tables, for the keys at the next `steps`
/// positions. Returns whether any are left.
template <class Value, class Visit>
bool scan(std::vector<KeyTable<Value>>& by_part, Cursor& cursor, std::size_t steps, Visit visit) {
  for (; cursor.part < by_part.size(); cursor = {cursor.part + 1, 0}) {
    while (cursor.position < by_part[cursor.part].positions()) {
      if (steps-- == 0) return true;
      const auto [key, value] = by_part[cursor.part].record(cursor.position++);
      if (value != KeyTable<Value>::vacant) visit(cursor.part, key, value);
    }
  }
  return false;
}

/// What the visitor of `visit_prefetched` does. Erasing reads the hash index even where finding
/// does not.
enum class Intent : std::uint8_t { find_or_insert, erase };

/// Calls `visit(index, table of its part, key)` for each item. A visitor that returns a `bool`
/// stops with false. Where the items' records are not adjacent, later lookups are prefetched, so
/// that their cache misses overlap.
template <class Value, class Keyed, class Visit>
void visit_prefetched(std::vector<KeyTable<Value>>& by_part, std::span<const Keyed> items,
                      Visit visit, Intent intent = Intent::find_or_insert) {
  constexpr std::size_t slots_ahead = 16;
  constexpr std::size_t records_ahead = 6;
  std::size_t fetched = 0;
  std::size_t strays = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    KeyTable<Value>& table = by_part[items[i].part];
    strays = table.is_near(items[i].key) ? 0 : strays + 1;
    // One record that is not adjacent is just the start of the next run.
    if (strays > 1 || intent == Intent::erase) {
      const std::size_t horizon = std::min(i + slots_ahead, items.size());
      for (fetched = std::max(fetched, i); fetched < horizon; ++fetched) {
        __builtin_prefetch(by_part[items[fetched].part].slot_address(items[fetched].key));
      }
    }
    if (const std::size_t soon = i + records_ahead; strays > records_ahead && soon < items.size()) {
      __builtin_prefetch(by_part[items[soon].part].record_address(items[soon].key));
    }
    if constexpr (std::is_void_v<decltype(visit(i, table, items[i].key))>) {
      visit(i, table, items[i].key);
    } else if (!visit(i, table, items[i].key)) {
      return;
    }
  }
}

}  // namespace kvactor::core
