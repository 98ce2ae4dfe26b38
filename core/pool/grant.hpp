#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/devices/numa.hpp"
#include "core/model/item.hpp"
#include "core/model/part_descriptor.hpp"

// What is asked of the pool, and what it answers.

namespace kvactor::core {

/// What a part is to the node whose pool has it. Outside a cluster, every part is `own`.
enum class Role : std::uint8_t {
  own,      ///< It was saved here, or has been used here since it was `offered` or `spare`.
  copy,     ///< A load has kept it from another host. It becomes `spare` when its request ends.
  offered,  ///< Another node has been asked to adopt it.
  spare,    ///< Another node has it too, so it is evicted before any part with another role.
  adopted,  ///< It was moved here from another node, and is never moved again.
};

/// A write's request for fresh slots.
struct SlotRequest {
  LeaseId lease = 0;
  CacheId cache = 0;
  /// The save or write session that asks. The chain that it has protected is not evicted for it.
  OperationId claimant = 0;
  /// A session keeps its slots until its caller finishes, so it counts against the sessions' share.
  bool for_session = false;
  std::vector<Item> items;
  /// The NUMA node of the GPU that will fill the slots. They lie there if that node has free room.
  std::optional<NumaNode> numa_node{};
  /// `own`, `copy` or `adopted`. Nothing is evicted for parts that are being adopted.
  Role role = Role::own;
  /// Set by a save: how many items its earlier windows had. See `Budget::spilled_window_bytes`.
  std::optional<std::uint64_t> filled_items{};
};

/// A range of a load's layers. By default, all of them.
struct Layers {
  static constexpr std::uint32_t no_end = UINT32_MAX;

  std::uint32_t first = 0;
  std::uint32_t end = no_end;
};

/// Where the bytes of some items are, for a copy. A lease keeps that memory in place. It is usually
/// slots of the pool, but a source or a sink may describe any memory in this way.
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
  /// Must be set for host memory outside this node's pool, such as a neighbour's pool or a source's
  /// own buffer. Otherwise a load into a GPU takes such an address for GDS staging on that GPU.
  bool is_borrowed = false;
  /// A load copies only these. The earlier ones are in place already, and the later ones follow.
  Layers layers{};
};

/// Parts that another node is asked to adopt: the same part of several blocks of one cache.
struct Move {
  CacheId cache = 0;
  /// The most valuable comes first.
  std::vector<Item> items;
  /// One for each item.
  std::vector<Origin> origins{};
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
