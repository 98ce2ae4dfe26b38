#include "bench/harness/row.hpp"

#include <utility>

#include "kvactor/units.hpp"

namespace kvactor::bench {
namespace {

// The machine's speed drifts during a run, but hardly within a pair. So the ratio is the median of
// the pairs' ratios, and not the ratio of the two medians.
Row paired_row(std::string name, std::string baseline, Pairs seconds) {
  app::Samples ratios;
  for (std::size_t pair = 0; pair < seconds.kvactor.size(); ++pair) {
    ratios.push_back(seconds.baseline.at(pair) / seconds.kvactor[pair]);
  }
  return {
      .name = std::move(name),
      .baseline = std::move(baseline),
      .ratio = app::median(ratios),
      .spread = Spread{app::quantile(ratios, 0.25), app::quantile(ratios, 0.75), ratios.size()}};
}

}  // namespace

Row throughput_row(std::string name, std::string baseline, Pairs seconds, double bytes) {
  Row row = paired_row(std::move(name), std::move(baseline), seconds);
  row.unit = "GB/s";
  row.value = bytes / app::median(seconds.kvactor) / 1e9;
  row.baseline_value = bytes / app::median(seconds.baseline) / 1e9;
  return row;
}

Row latency_row(std::string name, std::string baseline, Pairs seconds) {
  Row row = paired_row(std::move(name), std::move(baseline), seconds);
  row.unit = "us";
  row.value = app::median(seconds.kvactor) * 1e6;
  row.baseline_value = app::median(seconds.baseline) * 1e6;
  return row;
}

Row memory_row(std::string name, std::string baseline, std::uint64_t bytes,
               std::uint64_t baseline_bytes) {
  const double value = static_cast<double>(bytes) / 1_MiB;
  const double baseline_value = static_cast<double>(baseline_bytes) / 1_MiB;
  return {.name = std::move(name),
          .unit = "MiB",
          .value = value,
          .baseline = std::move(baseline),
          .baseline_value = baseline_value,
          .ratio = baseline_value / value};
}

Row limit_row(std::string name, std::string unit, double value, double limit) {
  return {.name = std::move(name),
          .unit = std::move(unit),
          .value = value,
          .baseline = "limit",
          .baseline_value = limit,
          .ratio = limit / value,
          .target = 1.0};
}

}  // namespace kvactor::bench
