#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/devices/numa.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::core {

/// How a pool is spread over NUMA nodes: in stripes of whole slabs, which go to the nodes in turn.
/// A pool is faulted in and pinned from its start, so every node has a share of what is ready.
struct NumaStripes {
  /// Empty for a pool that is not spread.
  std::vector<NumaNode> nodes;
  std::uint64_t stripe_bytes = 0;

  /// The index in `nodes` of the node that has this offset. It is 0 in a pool that is not spread.
  [[nodiscard]] std::size_t index_at(std::uint64_t offset) const {
    return nodes.empty() ? 0 : offset / stripe_bytes % nodes.size();
  }
};

/// Spreads a pool evenly over the host's nodes. Call it before the pool is faulted in.
inline NumaStripes spread_pool(std::span<std::byte> pool, Numa& numa) {
  // The kernel keeps a mapping for each stripe, and limits how many a process may have.
  constexpr std::uint64_t stripes_per_node = 32;
  const std::uint64_t stripes = stripes_per_node * numa.nodes().size();
  NumaStripes spread{numa.nodes(), round_up(divide_up(pool.size(), stripes), huge_page_bytes)};
  for (std::uint64_t offset = 0; offset < pool.size(); offset += spread.stripe_bytes) {
    numa.prefer(pool.subspan(offset, std::min(spread.stripe_bytes, pool.size() - offset)),
                spread.nodes[spread.index_at(offset)]);
  }
  return spread;
}

}  // namespace kvactor::core
