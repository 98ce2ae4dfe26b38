#include "core/directory.hpp"

namespace kvactor::core {

Directory::Entry* Directory::find(Table& table, const Key& key, WriteId write, State state) {
  Entry* entry = table.find(key);
  return entry != nullptr && entry->write == write && entry->state == state ? entry : nullptr;
}

std::vector<Code> Directory::match(std::span<const Item> items, bool stop_at_miss) {
  std::vector<Code> codes(items.size(), Code::miss);
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table) {
    const Entry* entry = table.find(items[i].key);
    if (entry == nullptr || entry->state != State::stored) return !stop_at_miss;
    codes[i] = Code::ok;
    return true;
  });
  return codes;
}

std::vector<Code> Directory::inspect(std::span<const Item> items) {
  std::vector<Code> codes(items.size(), Code::miss);
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table) {
    if (const Entry* entry = table.find(items[i].key)) {
      codes[i] = entry->state == State::stored ? Code::ok : Code::being_written;
    }
    return true;
  });
  return codes;
}

std::vector<Code> Directory::reserve(WriteId write, std::span<const Item> items) {
  std::vector<Code> codes(items.size(), Code::ok);
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table) {
    const auto [entry, inserted] = table.insert(items[i].key, {write, State::reserved});
    if (!inserted) {
      codes[i] = entry->state == State::stored ? Code::already_stored : Code::being_written;
    }
    return true;
  });
  return codes;
}

void Directory::release(WriteId write, std::span<const Item> items) {
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table) {
    if (find(table, items[i].key, write, State::reserved) != nullptr) table.erase(items[i].key);
    return true;
  });
}

void Directory::confirm(WriteId write, std::span<const Item> items, std::span<Code> codes) {
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table) {
    if (codes[i] != Code::ok) return true;
    if (Entry* entry = find(table, items[i].key, write, State::reserved)) {
      entry->state = State::confirmed;
    } else {
      codes[i] = Code::voided;
    }
    return true;
  });
}

void Directory::settle(WriteId write, std::span<const Item> items, std::span<const Code> confirmed,
                       std::span<Code> codes) {
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table) {
    if (confirmed[i] != Code::ok) return true;
    Entry* entry = find(table, items[i].key, write, State::confirmed);
    if (entry == nullptr) {
      if (codes[i] == Code::ok) codes[i] = Code::voided;
    } else if (codes[i] == Code::ok) {
      entry->state = State::stored;
    } else {
      table.erase(items[i].key);
    }
    return true;
  });
}

void Directory::forget(std::span<const Written> evicted) {
  visit_prefetched(by_part_, evicted, [&](std::size_t i, Table& table) {
    const Written& gone = evicted[i];
    if (find(table, gone.key, gone.write, State::stored) != nullptr) table.erase(gone.key);
    return true;
  });
}

std::vector<Code> Directory::remove(std::span<const Item> items) {
  std::vector<Code> codes(items.size(), Code::miss);
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table) {
    if (table.find(items[i].key) != nullptr) {
      table.erase(items[i].key);
      codes[i] = Code::ok;
    }
    return true;
  });
  return codes;
}

void Directory::clear() {
  for (Table& table : by_part_) table = Table();
}

std::size_t Directory::size() const {
  std::size_t total = 0;
  for (const Table& table : by_part_) total += table.size();
  return total;
}

}  // namespace kvactor::core
