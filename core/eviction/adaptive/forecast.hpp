#pragma once

#include <array>
#include <cstddef>

#include "core/eviction/adaptive/life_table.hpp"

namespace kvactor::core::adaptive {

/// What a block is worth by kind and age: the hits to expect for each request that it is kept, if
/// it is kept for the best length of time.
class Forecast {
 public:
  /// A request's blocks come back together or not at all, so it takes `request_blocks` of them to
  /// make one piece of evidence.
  void fit(const LifeTable& table, double request_blocks);

  [[nodiscard]] float worth(Kind kind, std::size_t bin) const { return worth_[kind][bin]; }

 private:
  std::array<std::array<float, age_bins>, kinds> worth_{};
};

}  // namespace kvactor::core::adaptive
