#pragma once

// The benchmarks of this folder. docs/benchmarks.md describes their rows.

#include <vector>

#include "bench/harness/benchmark.hpp"

namespace kvactor::bench {

std::vector<Row> run_copy(const Context& context);
std::vector<Row> run_match(const Context& context);
std::vector<Row> run_footprint(const Context& context);
std::vector<Row> run_overload(const Context& context);
std::vector<Row> run_scale(const Context& context);
std::vector<Row> run_disk(const Context& context);
std::vector<Row> run_gpu(const Context& context);

// These fork, so the process must have only one thread when they start.
std::vector<Row> run_keeper(const Context& context);
std::vector<Row> run_peer(const Context& context);
std::vector<Row> run_observe(const Context& context);

}  // namespace kvactor::bench
