#pragma once

#include <array>
#include <cstddef>

#include "core/eviction/adaptive/life_table.hpp"

namespace kvactor::core::adaptive {

/// What a block is worth by kind and age: the hits to expect for each request that it is kept, if
/// it is kept for the best length of time.
class Forecast {
 public:
  /// Fits the forecast to the table. A request's blocks are reused together or not at all, so
  /// `request_blocks` of them count as one observation.
  void fit(const LifeTable& table, double request_blocks);
  /// Fits the forecast to a table of some of the blocks that `general` was fitted to. It departs
  /// from `general` as far as the table has evidence.
  void fit_subset(const Forecast& general, const LifeTable& table, double request_blocks);

  [[nodiscard]] float worth(Kind kind, std::size_t bin) const { return worth_[kind][bin]; }

  /// False if a request's last block is mostly stored partly filled, and so is never used again.
  [[nodiscard]] bool last_blocks_return() const { return last_blocks_return_; }

 private:
  using ByKindAndAge = std::array<std::array<float, age_bins>, kinds>;

  ByKindAndAge hazards_{};
  ByKindAndAge worth_{};
  bool last_blocks_return_ = true;
};

}  // namespace kvactor::core::adaptive
