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
/// Identifies a write session, and tags every part that the session writes. Never 0, below 2^62,
/// and never reused.
using WriteId = std::uint64_t;
/// Identifies a lease. The requester chooses the id, so that it can release the lease without
/// waiting for the answer.
using LeaseId = std::uint64_t;

/// One part of one block: what is reserved, published and evicted. Lists of items are in the order
/// of the request, a block's parts together and ascending.
struct Item {
  Key key;
  std::uint32_t part = 0;
  /// The key's position in the request.
  std::uint32_t block = 0;
};

/// A part, with the id of the write that stored it.
struct Written {
  Key key;
  WriteId write = 0;
  std::uint64_t part = 0;
};

/// Says that a node now holds a part, or no longer does.
struct Change {
  Key key;
  std::uint32_t part = 0;
  std::uint32_t is_held = 0;
};

/// The sort key of a list of items.
inline std::pair<std::uint32_t, std::uint32_t> position(const Item& item) {
  return {item.block, item.part};
}

/// The index at which `item` is, or would be inserted, in the sorted `items`.
inline std::size_t index_of(std::span<const Item> items, const Item& item) {
  return static_cast<std::size_t>(std::ranges::lower_bound(items, position(item), {}, position) -
                                  items.begin());
}

/// The index just past the items of the block that begins at index `first`.
inline std::size_t block_end(std::span<const Item> items, std::size_t first) {
  std::size_t end = first + 1;
  while (end < items.size() && items[end].block == items[first].block) ++end;
  return end;
}

}  // namespace kvactor::core
