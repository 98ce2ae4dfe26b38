#pragma once

// The pieces that every benchmark sets up.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "app/engine/random.hpp"
#include "bench/harness/row.hpp"
#include "kvactor/runtime.hpp"

namespace kvactor::bench {

/// A probe pauses this long between matches, so that it does not take a core from the other work.
inline constexpr std::chrono::microseconds probe_pause{200};

/// The configuration of a pool that holds exactly this many blocks.
Config room_for(std::size_t blocks, std::uint64_t block_bytes);

/// Starts a runtime and waits until its pool is faulted in. Throws if the pool and the benchmark's
/// own `other_bytes` are more than the machine has free.
Runtime start_prefaulted(const Config& config, std::uint64_t other_bytes);

/// Opens a cache whose blocks have one part.
Cache open_cache(const Runtime& runtime, std::string_view model, std::uint64_t block_bytes,
                 std::uint32_t layers = 1);

/// Throws unless every block is saved.
void save_all(const Cache& cache, std::span<const Key> keys, Buffers buffers);

/// Returns the seconds of one match. Throws unless exactly `hits` keys are found.
double time_match(const Cache& cache, std::span<const Key> keys, std::size_t hits);
inline double time_match(const Cache& cache, std::span<const Key> keys) {
  return time_match(cache, keys, keys.size());
}

/// Runs `work` while another thread keeps matching the keys. The row has the longest match.
Row longest_match_during(std::string name, const Cache& cache, std::span<const Key> keys,
                         const std::function<void()>& work);

/// The keys of chain number `chain`. Different chains of the same length share no key.
std::vector<Key> numbered_chain(std::uint64_t chain, std::size_t blocks);

/// Blocks so small that only their metadata costs anything, in numbered chains.
struct TinyBlocks {
  static constexpr std::size_t chain_blocks = 1024;
  static constexpr std::size_t block_bytes = 64;

  static Cache open(const Runtime& runtime) { return open_cache(runtime, "tiny", block_bytes); }
  static std::vector<Key> keys(std::uint64_t chain) { return numbered_chain(chain, chain_blocks); }
  static void save(const Cache& cache, std::uint64_t chain);
};

}  // namespace kvactor::bench
