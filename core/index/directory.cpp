#include "core/index/directory.hpp"

namespace kvactor::core {

namespace {

enum class State : std::uint8_t { reserved, confirmed, stored };
constexpr std::uint64_t state_count = 4;

std::uint64_t entry_of(WriteId write, State state) {
  return write * state_count + static_cast<std::uint64_t>(state);
}

bool is_stored(std::uint64_t entry) {
  return entry % state_count == static_cast<std::uint64_t>(State::stored);
}

std::uint64_t* find(KeyTable<std::uint64_t>& table, const Key& key, WriteId write, State state) {
  std::uint64_t* entry = table.find(key);
  return entry != nullptr && *entry == entry_of(write, state) ? entry : nullptr;
}

}  // namespace

void Directory::restore(std::span<const Written> stored) {
  visit_prefetched(by_part_, stored, [&](std::size_t i, Table& table, const Key& key) {
    const Entry entry = entry_of(stored[i].write, State::stored);
    if (Entry* found = table.insert(key, entry).first) *found = entry;
  });
}

std::vector<Code> Directory::match(std::span<const Item> items, bool stop_at_miss) {
  std::vector<Code> codes(items.size(), Code::miss);
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table, const Key& key) {
    const Entry* entry = table.find(key);
    if (entry == nullptr || !is_stored(*entry)) return !stop_at_miss;
    codes[i] = Code::ok;
    return true;
  });
  return codes;
}

std::vector<Code> Directory::inspect(std::span<const Item> items) {
  std::vector<Code> codes(items.size(), Code::miss);
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table, const Key& key) {
    if (const Entry* entry = table.find(key)) {
      codes[i] = is_stored(*entry) ? Code::ok : Code::being_written;
    }
  });
  return codes;
}

std::vector<Code> Directory::reserve(WriteId write, std::span<const Item> items) {
  std::vector<Code> codes(items.size(), Code::ok);
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table, const Key& key) {
    const auto [entry, inserted] = table.insert(key, entry_of(write, State::reserved));
    if (entry == nullptr) {
      codes[i] = Code::out_of_resources;
    } else if (!inserted) {
      codes[i] = is_stored(*entry) ? Code::already_stored : Code::being_written;
    }
  });
  return codes;
}

bool Directory::release(WriteId write, std::span<const Item> items) {
  const std::size_t waiting = found_meanwhile_.size();
  visit_prefetched(
      by_part_, items,
      [&](std::size_t i, Table& table, const Key& key) {
        if (find(table, key, write, State::reserved) != nullptr) give_up(table, key, items[i].part);
      },
      Intent::erase);
  publish();
  return found_meanwhile_.size() != waiting;
}

void Directory::give_up(Table& table, const Key& key, std::uint64_t part) {
  if (const auto found = found_meanwhile_.extract({key, part})) {
    *table.find(key) = entry_of(found.mapped(), State::stored);
    note(key, part, BlockEvent::Kind::stored);
  } else {
    table.erase(key);
  }
}

std::vector<Code> Directory::check(WriteId write, std::span<const Item> items) {
  std::vector<Code> codes(items.size(), Code::ok);
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table, const Key& key) {
    if (find(table, key, write, State::reserved) == nullptr) codes[i] = Code::voided;
  });
  return codes;
}

void Directory::confirm(WriteId write, std::span<const Item> items, std::span<Code> codes) {
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table, const Key& key) {
    if (codes[i] != Code::ok) return;
    if (Entry* entry = find(table, key, write, State::reserved)) {
      *entry = entry_of(write, State::confirmed);
    } else {
      codes[i] = Code::voided;
    }
  });
}

void Directory::settle(WriteId write, std::span<const Item> items, std::span<const Code> confirmed,
                       std::span<Code> codes) {
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table, const Key& key) {
    if (confirmed[i] != Code::ok) return;
    Entry* entry = find(table, key, write, State::confirmed);
    if (entry == nullptr) {
      if (codes[i] == Code::ok) codes[i] = Code::voided;
    } else if (codes[i] == Code::ok) {
      *entry = entry_of(write, State::stored);
      found_meanwhile_.erase({key, items[i].part});
      note(key, items[i].part, BlockEvent::Kind::stored);
    } else {
      give_up(table, key, items[i].part);
    }
  });
  publish();
}

void Directory::forget(std::span<const Written> evicted) {
  visit_prefetched(
      by_part_, evicted,
      [&](std::size_t i, Table& table, const Key& key) {
        const auto found = found_meanwhile_.find({key, evicted[i].part});
        if (found != found_meanwhile_.end() && found->second == evicted[i].write)
          found_meanwhile_.erase(found);
        if (find(table, key, evicted[i].write, State::stored) == nullptr) return;
        table.erase(key);
        note(key, evicted[i].part, BlockEvent::Kind::evicted);
      },
      Intent::erase);
  publish();
}

void Directory::adopt(std::span<const Written> found) {
  visit_prefetched(by_part_, found, [&](std::size_t i, Table& table, const Key& key) {
    const auto [entry, inserted] = table.insert(key, entry_of(found[i].write, State::stored));
    if (inserted) {
      note(key, found[i].part, BlockEvent::Kind::stored);
    } else if (entry != nullptr && !is_stored(*entry)) {
      found_meanwhile_[{key, found[i].part}] = found[i].write;
    }
  });
  publish();
}

std::vector<Code> Directory::remove(std::span<const Item> items) {
  std::vector<Code> codes(items.size(), Code::miss);
  visit_prefetched(
      by_part_, items,
      [&](std::size_t i, Table& table, const Key& key) {
        if (const Entry* entry = table.find(key)) {
          if (is_stored(*entry)) note(key, items[i].part, BlockEvent::Kind::removed);
          table.erase(key);
          found_meanwhile_.erase({key, items[i].part});
          codes[i] = Code::ok;
        }
      },
      Intent::erase);
  publish();
  return codes;
}

void Directory::clear() {
  for (Table& table : by_part_) table = Table();
  found_meanwhile_.clear();
  if (feed_ && feed_->is_wanted()) events_.push_back({BlockEvent::Kind::cleared});
  publish();
}

bool Directory::list(Cursor& cursor, std::size_t steps, absl::FunctionRef<void(const Item&)> visit,
                     bool with_reserved) {
  return scan(by_part_, cursor, steps, [&](std::uint32_t part, const Key& key, Entry entry) {
    if (with_reserved || is_stored(entry)) visit({key, part, 0});
  });
}

void Directory::note(const Key& key, std::uint64_t part, BlockEvent::Kind kind) {
  if (feed_ && feed_->is_wanted()) events_.push_back({kind, static_cast<std::uint32_t>(part), key});
  if (journal_ != nullptr) {
    journal_->push_back(
        {key, static_cast<std::uint32_t>(part), kind == BlockEvent::Kind::stored ? 1U : 0U});
  }
}

void Directory::publish() {
  if (!events_.empty()) feed_->publish(std::exchange(events_, {}));
}

std::size_t Directory::size() const {
  std::size_t total = 0;
  for (const Table& table : by_part_) total += table.size();
  return total;
}

}  // namespace kvactor::core
