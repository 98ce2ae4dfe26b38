#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "kvactor/key.hpp"

namespace kvactor::core {

using CacheId = std::uint16_t;
using OperationId = std::uint64_t;
/// A write session's id, which is also that of everything it writes. Never 0, below 2^62, and never
/// reused.
using WriteId = std::uint64_t;
/// Chosen by whoever asks for the lease, so that it can give it up without waiting for the answer.
using LeaseId = std::uint64_t;

/// One part of one block: what is reserved, published and evicted. Lists of items are in the order
/// of the request, a block's parts together and ascending.
struct Item {
  Key key;
  std::uint32_t part = 0;
  /// The key's position in the request.
  std::uint32_t block = 0;
};

/// A part as one write stored it.
struct Written {
  Key key;
  WriteId write = 0;
  std::uint64_t part = 0;
};

/// A node has come to hold a part, or has lost it.
struct Change {
  Key key;
  std::uint32_t part = 0;
  std::uint32_t is_held = 0;
};

/// What a list of items is ordered by.
inline std::pair<std::uint32_t, std::uint32_t> position(const Item& item) {
  return {item.block, item.part};
}

/// Where an item is, or would be, in a list.
inline std::size_t index_of(std::span<const Item> items, const Item& item) {
  return static_cast<std::size_t>(std::ranges::lower_bound(items, position(item), {}, position) -
                                  items.begin());
}

/// Where the items of the block at `first` end.
inline std::size_t block_end(std::span<const Item> items, std::size_t first) {
  std::size_t end = first + 1;
  while (end < items.size() && items[end].block == items[first].block) ++end;
  return end;
}

}  // namespace kvactor::core
