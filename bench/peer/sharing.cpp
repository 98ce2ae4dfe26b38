#include "bench/peer/sharing.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/input/bad_input.hpp"
#include "bench/harness/setup.hpp"
#include "core/pool/geometry.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::bench {

void refuse_configured_cluster() {
  const config::Settings inherited = app::value_of(config::resolve({}), "the configuration");
  if (inherited.cluster.is_set() || inherited.disk.is_set()) {
    throw app::BadInput("this benchmark makes its own clusters: configure no cluster and no disk");
  }
}

std::size_t chains_for(std::size_t blocks) {
  return core::divide_up(blocks, TinyBlocks::chain_blocks);
}

std::uint64_t pool_for(std::size_t chains) {
  return core::pool_bytes_for(chains * TinyBlocks::chain_blocks, TinyBlocks::block_bytes) + 16_MiB;
}

std::uint64_t pool_for(std::size_t prefixes, std::size_t blocks, const Shape& shape) {
  constexpr std::size_t min_pool_blocks = 32;
  return core::pool_bytes_for(std::max(prefixes * blocks, min_pool_blocks), shape.block_bytes());
}

void wait_for_hits(const Cache& cache, std::span<const Key> keys, std::size_t hits) {
  constexpr std::chrono::seconds timeout{60};
  for (const auto end = std::chrono::steady_clock::now() + timeout;;) {
    const auto found = cache.match(keys, {.timeout = timeout}).wait();
    if (found.ok() && found->count(Code::ok) == hits) return;
    if (std::chrono::steady_clock::now() > end) {
      throw std::runtime_error(fmt::format("after a minute, a match finds {} blocks instead of {}",
                                           app::value_of(found, "a match").count(Code::ok), hits));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

double load_from_peer(Prefix& prefix, const Runtime& runtime, const Cache& cache,
                      std::uint64_t Statistics::Cluster::*way) {
  const Statistics before = runtime.statistics();
  const double seconds = prefix.load(cache).seconds;
  const Statistics after = runtime.statistics();
  const std::uint64_t blocks = after.hits.peer - before.hits.peer;
  const std::uint64_t bytes = after.cluster.*way - before.cluster.*way;
  if (blocks == prefix.blocks() && bytes >= prefix.size_bytes()) return seconds;
  throw std::runtime_error(
      fmt::format("{} of {} blocks and {} of {} bytes came from the peer in the way to be measured",
                  blocks, prefix.blocks(), bytes, prefix.size_bytes()));
}

}  // namespace kvactor::bench
