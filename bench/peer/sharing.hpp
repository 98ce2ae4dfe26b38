#pragma once

// What the benchmarks of several processes have in common.

#include <cstddef>
#include <cstdint>
#include <span>

#include "bench/harness/prefix.hpp"

namespace kvactor::bench {

/// Throws `app::BadInput` if a file or the environment would put the nodes into a cluster, or give
/// them a disk.
void refuse_configured_cluster();

/// How many chains of `TinyBlocks` hold this many blocks.
std::size_t chains_for(std::size_t blocks);

/// The size of a pool for this many chains of `TinyBlocks`.
std::uint64_t pool_for(std::size_t chains);
/// The size of a pool for this many prefixes of `blocks` each.
std::uint64_t pool_for(std::size_t prefixes, std::size_t blocks, const Shape& shape);

/// Waits until a match of the keys has this many hits. Throws after a minute.
void wait_for_hits(const Cache& cache, std::span<const Key> keys, std::size_t hits);

/// Waits until all keys match, since a save may return before the leader has heard of it.
inline void wait_until_found(const Cache& cache, std::span<const Key> keys) {
  wait_for_hits(cache, keys, keys.size());
}

/// Times a load. Throws unless every block came from another node, and the counter `way` rose by
/// all its bytes.
double load_from_peer(Prefix& prefix, const Runtime& runtime, const Cache& cache,
                      std::uint64_t Statistics::Cluster::*way);

}  // namespace kvactor::bench
