#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "app/output/samples.hpp"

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

 private:
  struct Entry {
    app::Samples* seconds;
    Trial trial;
  };

  std::vector<Entry> entries_;
  std::size_t rounds_ = 0;
};

}  // namespace kvactor::bench
