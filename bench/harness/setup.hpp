#pragma once

// The pieces that every benchmark sets up.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "app/engine/random.hpp"
#include "kvactor/runtime.hpp"

namespace kvactor::bench {

/// The configuration of a pool that holds exactly this many blocks.
Config room_for(std::size_t blocks, std::uint64_t block_bytes);

/// Starts a runtime and waits until its pool is faulted in. Throws if the pool and the benchmark's
/// own `other_bytes` are more than the machine has free.
Runtime start_prefaulted(const Config& config, std::uint64_t other_bytes);

/// Opens a cache whose blocks have one part.
Cache open_cache(const Runtime& runtime, std::string_view model, std::uint64_t block_bytes,
                 std::uint32_t layers = 1);

/// Returns the seconds of one match. Throws unless every key is found.
double time_match(const Cache& cache, std::span<const Key> keys);

/// The keys of chain number `chain`. Different chains of the same length share no key.
std::vector<Key> numbered_chain(std::uint64_t chain, std::size_t blocks);

}  // namespace kvactor::bench
