#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/harness/row.hpp"

namespace kvactor::bench {

/// The arguments of a benchmark's run.
struct Context {
  /// The share of the full size to run at. Only the full size is far larger than the CPU's caches.
  double scale = 1;
  /// Shows progress. Call it outside the timed work, and only from the benchmark's own thread.
  std::function<void(std::string_view)> progress;
  /// Prints a warning, such as that some rows are skipped.
  std::function<void(std::string_view)> warn{};
  /// Where the benchmark may make a temporary folder.
  std::string folder = ".";

  /// `count` at this scale, and at least 1.
  [[nodiscard]] std::size_t scaled(std::size_t count) const {
    return std::max<std::size_t>(
        1, static_cast<std::size_t>(std::ceil(static_cast<double>(count) * scale)));
  }
};

struct Benchmark {
  std::string_view name;
  std::string_view summary;
  /// Throws if an operation fails or a byte is wrong.
  std::vector<Row> (*run)(const Context& context);
};

}  // namespace kvactor::bench
