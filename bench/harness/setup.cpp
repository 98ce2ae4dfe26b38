#include "bench/harness/setup.hpp"

#include <stdexcept>
#include <string>
#include <thread>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/output/samples.hpp"
#include "app/process/resources.hpp"
#include "bench/harness/background.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::bench {

Config room_for(std::size_t blocks, std::uint64_t block_bytes) {
  return {.memory = {.size = core::pool_bytes_for(blocks, block_bytes), .max_blocks = blocks}};
}

Runtime start_prefaulted(const Config& config, std::uint64_t other_bytes) {
  const std::uint64_t needed_bytes = config.memory.size.value_or(0) + other_bytes;
  if (const auto free_bytes = app::available_bytes(); free_bytes && needed_bytes > *free_bytes) {
    throw std::runtime_error(
        fmt::format("the benchmark needs {} MiB of memory and {} MiB is free: lower --scale",
                    needed_bytes / 1_MiB, *free_bytes / 1_MiB));
  }
  Runtime runtime = app::value_of(Runtime::start(config), "starting the runtime");
  app::wait_until_quiet();
  return runtime;
}

Cache open_cache(const Runtime& runtime, std::string_view model, std::uint64_t block_bytes,
                 std::uint32_t layers) {
  CacheSpec spec{.model = std::string(model), .dtype = "bf16", .block_tokens = 16};
  spec.parts.push_back({"tp0", block_bytes, layers});
  return app::value_of(runtime.open(spec), "opening the cache");
}

void save_all(const Cache& cache, std::span<const Key> keys, Buffers buffers) {
  app::require_every_block(cache.save(keys, std::move(buffers), app::long_timeout()).wait(),
                           "a save");
}

double time_match(const Cache& cache, std::span<const Key> keys, std::size_t hits) {
  const Options options = app::long_timeout();
  const app::Stopwatch watch;
  const auto found = cache.match(keys, options).wait();
  const double seconds = watch.seconds();
  app::require(found, "a match");
  if (const std::size_t count = found->count(Code::ok); count != hits) {
    throw std::runtime_error(fmt::format("a match found {} blocks instead of {}", count, hits));
  }
  return seconds;
}

Row longest_match_during(std::string name, const Cache& cache, std::span<const Key> keys,
                         const std::function<void()>& work) {
  constexpr double limit_ms = 50;
  double longest_seconds = 0;
  Background probe([&] {
    longest_seconds = std::max(longest_seconds, time_match(cache, keys));
    std::this_thread::sleep_for(probe_pause);
  });
  work();
  probe.finish();
  return limit_row(std::move(name), "ms", longest_seconds * 1e3, limit_ms);
}

std::vector<Key> numbered_chain(std::uint64_t chain, std::size_t blocks) {
  std::vector<Key> keys(blocks);
  for (std::size_t block = 0; block < blocks; ++block) {
    keys[block] = app::numbered_key(chain * blocks + block);
  }
  return keys;
}

void TinyBlocks::save(const Cache& cache, std::uint64_t chain) {
  static std::vector<std::byte> bytes(chain_blocks * block_bytes);
  save_all(cache, keys(chain), Buffers::contiguous(bytes.data(), chain_blocks, block_bytes));
}

}  // namespace kvactor::bench
