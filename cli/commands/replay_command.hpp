#pragma once

// Each command prints its result on stdout, and throws if it failed.

#include <cstdint>
#include <string>

#include "bench/harness/benchmark.hpp"
#include "cli/replay/replay_setup.hpp"

namespace kvactor::cli {

void run_replay(const std::string& path, const ReplayOptions& options, bool json);

struct DemoOptions {
  std::uint64_t requests = 2000;
  std::uint64_t seed = 1;
};

void run_demo(const DemoOptions& options, bool json);

struct BenchOptions {
  double scale = 1;
  std::string folder = ".";
};

void run_bench(const bench::Benchmark& benchmark, const BenchOptions& options, bool json);

}  // namespace kvactor::cli
