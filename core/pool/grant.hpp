#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/model/item.hpp"

// What is asked of the pool, and what it answers.

namespace kvactor::core {

/// A write's request for fresh slots.
struct SlotRequest {
  LeaseId lease = 0;
  CacheId cache = 0;
  /// The save or write session that asks. The chain that it has protected is not evicted for it.
  OperationId claimant = 0;
  /// A session keeps its slots until its caller finishes, so it counts against the sessions' share.
  bool for_session = false;
  std::vector<Item> items;
};

/// Pool memory that stays in place for a copy, until its lease is published or released.
struct Grant {
  /// An item's memory is a run of `extents` of equal size.
  struct Place {
    std::size_t first_extent = 0;
    std::uint32_t extent_bytes = 0;
  };

  /// Whole blocks, in the order in which they were asked for.
  std::vector<Item> items;
  /// One for each item.
  std::vector<Place> places;
  std::vector<std::byte*> extents;
  /// Whether the memory is outside this node's pool: in another process's, or a buffer for files.
  bool is_borrowed = false;
};

struct PoolUsage {
  std::size_t entries = 0;
  std::size_t leases = 0;
  std::size_t free_slabs = 0;
  std::size_t slabs = 0;
  /// Since the pool was created.
  std::uint64_t evictions = 0;
};

}  // namespace kvactor::core
