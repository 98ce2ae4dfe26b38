#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "app/output/samples.hpp"
#include "bench/harness/benchmark.hpp"

namespace kvactor::bench {

/// A pair is one sample of kvactor and one of its baseline, from the same round. A ratio needs at
/// least this many.
inline constexpr std::size_t min_pairs = 15;

/// Times several ways to do the same work, one after the other in each round. Every other round
/// runs in reverse, so that no way always finds the CPU's caches as the same other way left them.
class Comparison {
 public:
  /// Does the work once, and returns its seconds, without preparation or checks.
  using Trial = std::function<double()>;

  /// `seconds` gets a sample from each round but the first, which only warms up.
  void add(app::Samples& seconds, Trial trial) { entries_.push_back({&seconds, std::move(trial)}); }

  void run_round() {
    for (std::size_t turn = 0; turn < entries_.size(); ++turn) {
      const Entry& entry = entries_[rounds_ % 2 == 0 ? turn : entries_.size() - 1 - turn];
      const double seconds = entry.trial();
      if (rounds_ > 0) entry.seconds->push_back(seconds);
    }
    ++rounds_;
  }

  /// How many samples each entry has.
  [[nodiscard]] std::size_t pairs() const noexcept { return rounds_ == 0 ? 0 : rounds_ - 1; }

  /// Runs rounds until there are `min_pairs`, and shows the progress under `name`.
  void run(const Context& context, std::string_view name,
           const std::function<void()>& before_round = {}) {
    while (pairs() < min_pairs) {
      context.progress(fmt::format("{}: {} of {} pairs", name, pairs(), min_pairs));
      if (before_round) before_round();
      run_round();
    }
  }

 private:
  struct Entry {
    app::Samples* seconds;
    Trial trial;
  };

  std::vector<Entry> entries_;
  std::size_t rounds_ = 0;
};

/// Runs a whole comparison, and returns the seconds of each trial.
template <class... Trials>
auto compare(const Context& context, std::string_view name, const Trials&... trials) {
  std::array<app::Samples, sizeof...(Trials)> seconds;
  Comparison comparison;
  auto next = seconds.begin();
  (comparison.add(*next++, trials), ...);
  comparison.run(context, name);
  return seconds;
}

/// A row for two trials that take microseconds. They get many more pairs, and no progress is shown
/// between them.
inline Row compare_latencies(const Context& context, std::string name, std::string baseline,
                             const Comparison::Trial& ours, const Comparison::Trial& theirs) {
  constexpr std::size_t pairs = 1001;
  app::Samples our_seconds;
  app::Samples their_seconds;
  Comparison comparison;
  comparison.add(our_seconds, ours);
  comparison.add(their_seconds, theirs);
  while (comparison.pairs() < std::max(min_pairs, context.scaled(pairs))) comparison.run_round();
  return latency_row(std::move(name), std::move(baseline), {our_seconds, their_seconds});
}

}  // namespace kvactor::bench
