#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "app/output/samples.hpp"

namespace kvactor::bench {

/// The fewest pairs that a ratio may rest on.
inline constexpr std::size_t min_pairs = 15;

/// Several ways to do the same work, measured in turn. Every other round runs backwards, so that
/// neither of two neighbours always inherits the other's caches.
class Comparison {
 public:
  /// Does the work once, and returns the seconds that count: not its preparation or its checks.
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
