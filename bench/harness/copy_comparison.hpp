#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bench/harness/comparison.hpp"
#include "bench/harness/shapes.hpp"

namespace kvactor::bench {

/// The seconds of kvactor and of two plain copies of the same bytes, in one direction.
struct CopyTimings {
  app::Samples kvactor;
  app::Samples contiguous;
  app::Samples per_segment;

  /// Adds a row for each baseline. The target is for the contiguous one.
  void add_rows(std::vector<Row>& rows, const std::string& name, const std::string& baseline,
                double bytes, double target) const {
    rows.push_back(
        throughput_row(name, baseline, {kvactor, contiguous}, bytes).with_target(target));
    rows.push_back(throughput_row(name, baseline + "_per_segment", {kvactor, per_segment}, bytes));
  }
};

/// In each round, saves a new prefix and loads it again, each beside both baselines. Returns the
/// timings of the loads and of the saves.
template <class Bench>
std::pair<CopyTimings, CopyTimings> compare_copies(const Context& context, std::string_view name,
                                                   Bench& bench) {
  const auto comparison_of = [&bench](Direction direction, CopyTimings& timings) {
    // kvactor runs in the middle, so that it is next to both baselines.
    Comparison comparison;
    comparison.add(timings.contiguous,
                   [&bench, direction] { return bench.copy_contiguous(direction); });
    comparison.add(timings.kvactor, [&bench, direction] { return bench.copy_by_cache(direction); });
    comparison.add(timings.per_segment,
                   [&bench, direction] { return bench.copy_per_segment(direction); });
    return comparison;
  };
  CopyTimings loads;
  CopyTimings saves;
  Comparison saving = comparison_of(Direction::save, saves);
  comparison_of(Direction::load, loads).run(context, name, [&] {
    bench.prefill();
    saving.run_round();
  });
  return {loads, saves};
}

}  // namespace kvactor::bench
