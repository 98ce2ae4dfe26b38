#pragma once

#include <array>
#include <cstddef>

#include "core/eviction/adaptive/kind.hpp"

namespace kvactor::core::adaptive {

/// Ages are counted in bins: one for each of the first 8 requests, then 4 for each doubling. The
/// last bin has no end.
inline constexpr std::size_t age_bins = 100;
inline constexpr std::size_t bins_per_level = 4;

/// The bin of a block that was last used at `since`. All bins of one width advance at the same
/// moment, so a bin's edges are accurate to a quarter of the age.
std::size_t age_bin(Clock now, Clock since);
/// How many requests a block spends in this bin, on average.
double bin_width(std::size_t bin);

/// Counts, by age and kind, the blocks that were used again and those that went on waiting.
class LifeTable {
 public:
  using Row = std::array<double, kinds>;

  explicit LifeTable(Clock now = 0) : now_(now) {}

  [[nodiscard]] Clock now() const { return now_; }
  /// The number of bins that any block can have reached so far.
  [[nodiscard]] std::size_t bins_reached() const { return age_bin(now_, 0) + 1; }
  void tick();

  /// Starts the wait of blocks for their next use. Each wait ends with `reuse` or `censor`.
  void wait(Kind kind, double blocks) { waiting_[0][kind] += blocks; }
  void reuse(Kind kind, Clock since, double blocks);
  /// Ends the wait of blocks that are no longer tracked, and so say nothing about later ages.
  void censor(Kind kind, Clock since, double blocks);

  /// Scales the evidence so far, so that newer evidence outweighs it.
  void fade(double factor);
  /// Drops all the evidence on one kind. Requires that none of its blocks is waiting.
  void clear(Kind kind);

  [[nodiscard]] double returned(std::size_t bin, Kind kind) const { return returned_[bin][kind]; }
  /// The blocks that could have come back in this bin. Those still in it count half.
  [[nodiscard]] double observed(std::size_t bin, Kind kind) const {
    return returned_[bin][kind] + passed_[bin][kind] + waiting_[bin][kind] / 2;
  }

 private:
  Clock now_;
  std::array<Row, age_bins> waiting_{};
  std::array<Row, age_bins> returned_{};
  std::array<Row, age_bins> passed_{};
};

}  // namespace kvactor::core::adaptive
