#pragma once

#include <chrono>

#include "tests/cuda/device.hpp"

namespace kvactor::test {

using namespace std::chrono_literals;

/// A runtime on real threads, with timeouts that no slow machine reaches.
struct Threaded {
  explicit Threaded(const CacheSpec& spec, std::uint64_t pool_bytes = 64_MiB) {
    Result<Runtime> started =
        Runtime::start({.memory = {.size = pool_bytes}, .timeouts = {2min, 2min, 2min}});
    REQUIRE(started.ok());
    runtime = std::move(*started);
    const Result<Cache> opened = runtime.open(spec);
    REQUIRE(opened.ok());
    cache = *opened;
  }

  /// Setting a stream up may wait for the whole GPU, so it must not meet a `SlowKernel`.
  void warm_up(int gpu = 0) const {
    const auto keys = chain(1000 + gpu, 1);
    const GpuBlocks block(keys, block_bytes_of(cache), gpu);
    REQUIRE(cache.save(keys, block).wait().ok());
    REQUIRE(cache.load(keys, block).wait().ok());
  }

  GpuCase gpu_case;
  Runtime runtime;
  Cache cache;
};

inline int visible_gpus() {
  int count = 0;
  must(cudaGetDeviceCount(&count));
  return std::min(count, 3);
}

}  // namespace kvactor::test
