#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "app/output/samples.hpp"

namespace kvactor::bench {

/// The interquartile range of the pairs' ratios.
struct Spread {
  double low = 0;
  double high = 0;
  std::size_t pairs = 0;
};

/// One figure beside its baseline.
struct Row {
  std::string name{};
  std::string unit{};
  double value = 0;
  std::string baseline{};
  double baseline_value = 0;
  /// Above 1, kvactor does better than the baseline, whichever way the unit points.
  double ratio = 0;
  std::optional<Spread> spread{};
  /// The least ratio that kvactor aims for.
  std::optional<double> target{};

  [[nodiscard]] Row with_target(double least_ratio) && {
    target = least_ratio;
    return std::move(*this);
  }
};

/// The seconds that kvactor and a baseline took for the same work, pair by pair.
struct Pairs {
  const app::Samples& kvactor;
  const app::Samples& baseline;
};

/// A row in GB/s, for work that moves `bytes`.
Row throughput_row(std::string name, std::string baseline, Pairs seconds, double bytes);

/// A row in microseconds.
Row latency_row(std::string name, std::string baseline, Pairs seconds);

/// A row for two costs that were each measured once. Both must be positive.
Row cost_row(std::string name, std::string unit, double value, std::string baseline,
             double baseline_value);

/// A row in MiB. Both figures must be positive.
Row memory_row(std::string name, std::string baseline, std::uint64_t bytes,
               std::uint64_t baseline_bytes);

/// A row for a positive figure that has no baseline to measure, and should stay under `limit`.
Row limit_row(std::string name, std::string unit, double value, double limit);

/// These two are what a benchmark prints on stdout.
std::string report_text(double scale, std::span<const Row> rows);
std::string report_json(std::string_view name, double scale, std::span<const Row> rows);

}  // namespace kvactor::bench
