#include "bench/harness/benchmark.hpp"

#include <array>

namespace kvactor::bench {

std::span<const Benchmark> benchmarks() {
  static constexpr std::array all{
      Benchmark{"copy", "Load and save of four models' blocks, beside memcpy", run_copy},
      Benchmark{"match", "Prefix match among 10 million blocks, beside unordered_map", run_match},
      Benchmark{"footprint", "CPU use when idle, memory over a million operations", run_footprint},
      Benchmark{"overload", "Twice the requests that can be served, beside the peak", run_overload},
      Benchmark{"scale", "Time and memory for ten times the blocks, segments or caches", run_scale},
      Benchmark{"disk", "Loads from disk and spills to it, beside fio; reopening", run_disk},
      Benchmark{"peer", "Loads and matches across processes, beside UCX and Redis", run_peer},
      Benchmark{"tair", "Load and save through Tair's client, beside the native calls", run_tair},
      Benchmark{"observe", "What metrics and tracing cost, in instructions", run_observe},
      Benchmark{"gpu", "Load and save in GPU memory, beside cudaMemcpyAsync", run_gpu},
  };
  return all;
}

}  // namespace kvactor::bench
