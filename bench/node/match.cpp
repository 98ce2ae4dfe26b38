// Prefix match among 10 million blocks: at rest, while the cache grows, and beside copies.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <thread>
#include <unordered_map>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/engine/engine_memory.hpp"
#include "app/process/resources.hpp"
#include "bench/benchmarks.hpp"
#include "bench/harness/background.hpp"
#include "bench/harness/comparison.hpp"
#include "bench/harness/setup.hpp"
#include "core/index/directory.hpp"
#include "core/pool/geometry.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::bench {
namespace {

constexpr std::size_t cached_blocks = 10'000'000;
constexpr std::size_t matched_blocks = TinyBlocks::chain_blocks;
/// A generous guess at the directory, the pool's records and the baseline's map together.
constexpr std::size_t metadata_bytes_per_block = 256;

constexpr std::size_t matches_under_load = 2000;

constexpr std::size_t large_blocks = 128;
constexpr std::size_t large_block_bytes = 2_MiB;
constexpr std::uint32_t large_block_layers = 32;

constexpr double unordered_map_target = 2.5;
constexpr double unrelated_keys_target = 1.5;
constexpr double directory_limit_bytes = 96;

constexpr std::uint32_t batch_blocks = 1024;

void store_batch(core::Directory& directory, core::WriteId write) {
  std::vector<core::Item> items(batch_blocks);
  for (std::uint32_t block = 0; block < batch_blocks; ++block) {
    items[block] = {.key = app::numbered_key(write * batch_blocks + block), .block = block};
  }
  std::vector<Code> codes = directory.reserve(write, items);
  directory.confirm(write, items, codes);
  const std::vector<Code> confirmed = codes;
  directory.settle(write, items, confirmed, codes);
  if (std::count(codes.begin(), codes.end(), Code::ok) != batch_blocks) {
    throw std::runtime_error("the directory refused a block");
  }
}

/// Fills a directory alone with one-part blocks, and returns the most resident bytes per block that
/// it took at any size from `least_blocks` to `most_blocks`.
double worst_directory_bytes_per_block(std::size_t least_blocks, std::size_t most_blocks) {
  const auto before = static_cast<double>(app::resident_bytes());
  core::Directory directory(1);
  double worst = 0;
  std::size_t next_sample = least_blocks;
  for (core::WriteId write = 1; directory.size() < most_blocks; ++write) {
    store_batch(directory, write);
    const std::size_t blocks = directory.size();
    if (blocks < next_sample) continue;
    const double grown = static_cast<double>(app::resident_bytes()) - before;
    worst = std::max(worst, grown / static_cast<double>(blocks));
    // A table is emptiest just after it grows. Steps of 1% come within 1% of that moment.
    next_sample = blocks + blocks / 100;
  }
  return worst;
}

using Map = std::unordered_map<Key, std::uint64_t>;

double time_map(const Map& map, std::span<const Key> keys) {
  const app::Stopwatch watch;
  std::size_t found = 0;
  while (found < keys.size() && map.contains(keys[found])) ++found;
  const double seconds = watch.seconds();
  if (found != keys.size()) throw std::runtime_error("the baseline's map lost a key");
  return seconds;
}

/// Fills the cache, while another thread keeps matching the first chain.
Row grow(const Context& context, const Cache& cache, std::size_t chains) {
  TinyBlocks::save(cache, 0);
  return longest_match_during("longest match while growing", cache, TinyBlocks::keys(0), [&] {
    for (std::size_t chain = 1; chain < chains; ++chain) {
      context.progress(fmt::format("filling the cache: {}%", 100 * chain / chains));
      TinyBlocks::save(cache, chain);
    }
  });
}

std::array<Row, 2> compare_with_map(const Context& context, const Cache& cache,
                                    std::size_t chains) {
  context.progress("filling the baseline's map");
  const std::size_t blocks = chains * matched_blocks;
  Map map;
  map.reserve(blocks);
  for (std::uint64_t block = 0; block < blocks; ++block)
    map.emplace(app::numbered_key(block), block);

  context.progress("matching");
  // Each trial draws its own keys, so that neither side finds them in the CPU's caches.
  const auto compare_keys = [&](std::string_view what, const auto& draw) {
    return compare_latencies(
        context, fmt::format("match {} {} among {}", matched_blocks, what, blocks), "unordered_map",
        [&] { return time_match(cache, draw()); }, [&] { return time_map(map, draw()); });
  };
  app::Random random(1);
  Row prefix = compare_keys("keys", [&] { return TinyBlocks::keys(random.below(chains)); });
  // The worst case, which no prompt gives: no two keys were saved together.
  Row scattered = compare_keys("unrelated keys", [&] {
    std::vector<Key> keys(matched_blocks);
    for (Key& key : keys) key = app::numbered_key(random.below(blocks));
    return keys;
  });
  return {std::move(prefix).with_target(unordered_map_target),
          std::move(scattered).with_target(unrelated_keys_target)};
}

/// Two loads are always in flight, so the lanes stay busy while either is being replaced.
Row match_under_copy_load(const Context& context, const Runtime& runtime, const Cache& cache,
                          std::size_t chains) {
  context.progress("matching under copy load");
  const std::size_t blocks = context.scaled(large_blocks);
  const Cache large = open_cache(runtime, "large", large_block_bytes, large_block_layers);
  const auto keys = numbered_chain(0, blocks);
  const app::EngineMemory engine(2 * blocks, large_block_bytes, large_block_layers);
  app::Random random(2);
  const auto pages = app::shuffled_pages(2 * blocks, random);
  const auto half = [&](std::size_t index) {
    return engine.layout().select(std::span(pages).subspan(index * blocks, blocks));
  };
  save_all(large, keys, half(0));

  std::array loads{large.load(keys, half(0), app::long_timeout()),
                   large.load(keys, half(1), app::long_timeout())};
  Background copies([&] {
    for (std::size_t index = 0; index < loads.size(); ++index) {
      app::require_every_block(loads.at(index).wait(), "a load");
      loads.at(index) = large.load(keys, half(index), app::long_timeout());
    }
  });
  app::Samples seconds;
  while (seconds.size() < context.scaled(matches_under_load)) {
    seconds.push_back(time_match(cache, TinyBlocks::keys(random.below(chains))));
    std::this_thread::sleep_for(probe_pause);
  }
  copies.finish();

  const std::chrono::duration<double, std::milli> timeout = config::Settings::Timeouts{}.match;
  return limit_row("match p99 under copy load", "ms", app::quantile(seconds, 0.99) * 1e3,
                   timeout.count());
}

}  // namespace

std::vector<Row> run_match(const Context& context) {
  const std::size_t chains = core::divide_up(context.scaled(cached_blocks), matched_blocks);
  const std::size_t blocks = chains * matched_blocks;

  // First, while the heap has no freed memory that the directory could reuse unseen.
  context.progress("measuring the directory");
  const Row directory =
      limit_row("directory size per block", "bytes",
                worst_directory_bytes_per_block(blocks / 10, blocks), directory_limit_bytes);

  context.progress("faulting the pool in");
  const std::size_t large = context.scaled(large_blocks);
  const std::uint64_t pool_bytes = core::pool_bytes_for(blocks, TinyBlocks::block_bytes) +
                                   core::pool_bytes_for(large, large_block_bytes);
  const Runtime runtime =
      start_prefaulted({.memory = {.size = pool_bytes, .max_blocks = blocks + large}},
                       blocks * metadata_bytes_per_block + 2 * large * large_block_bytes);
  const Cache cache = TinyBlocks::open(runtime);

  const Row growth = grow(context, cache, chains);
  const auto [prefix, scattered] = compare_with_map(context, cache, chains);
  const Row under_load = match_under_copy_load(context, runtime, cache, chains);
  return {prefix, scattered, under_load, growth, directory};
}

}  // namespace kvactor::bench
