#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/model/item.hpp"

namespace kvactor::core {

/// Pool memory that stays in place for a copy, until its lease is published or released.
struct Grant {
  struct Place {
    std::size_t first_extent = 0;
    std::uint32_t extent_bytes = 0;
  };

  /// Whole blocks, in the order in which they were asked for.
  std::vector<Item> items;
  /// One for each item.
  std::vector<Place> places;
  std::vector<std::byte*> extents;
  /// Outside this node's pool: in another process's, or in staging for files.
  bool is_borrowed = false;
};

}  // namespace kvactor::core
