#pragma once

#include <vector>

#include "bench/harness/benchmark.hpp"

namespace kvactor::tair {

std::vector<bench::Row> run_client_benchmark(const bench::Context& context);

inline constexpr bench::Benchmark client_benchmark{
    "tair", "Load and save through Tair's client, beside the native calls", run_client_benchmark};

}  // namespace kvactor::tair
