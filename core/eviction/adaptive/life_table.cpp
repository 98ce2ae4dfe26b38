#include "core/eviction/adaptive/life_table.hpp"

namespace kvactor::core::adaptive {
namespace {

constexpr std::size_t exact_bins = 2 * bins_per_level;
/// Fading stops at zero before it reaches numbers that are slow to compute with.
constexpr double negligible_blocks = 1e-9;

}  // namespace

// At level L, time passes in steps of 2^L requests. A block is at the lowest level at which it is
// less than `exact_bins` steps old.
std::size_t age_bin(Clock now, Clock since) {
  std::size_t level = std::bit_width((now - since) / exact_bins);
  if ((now >> level) - (since >> level) >= exact_bins) ++level;
  return std::min(level * bins_per_level + (now >> level) - (since >> level), age_bins - 1);
}

double bin_width(std::size_t bin) {
  if (bin < exact_bins) return 1;
  const auto step = static_cast<double>(Clock{1} << (bin / bins_per_level - 1));
  // Half of the blocks enter a level in the middle of one of its steps.
  return bin % bins_per_level == 0 ? 0.75 * step : step;
}

void LifeTable::tick() {
  ++now_;
  const auto levels = static_cast<std::size_t>(std::countr_zero(now_));
  for (std::size_t bin = std::min(exact_bins + levels * bins_per_level, age_bins - 1);
       bin-- != 0;) {
    for (Kind kind = 0; kind < kinds; ++kind) {
      passed_[bin][kind] += waiting_[bin][kind];
      waiting_[bin + 1][kind] += waiting_[bin][kind];
    }
    waiting_[bin] = {};
  }
}

void LifeTable::reuse(Kind kind, Clock since, double blocks) {
  const std::size_t bin = age_bin(now_, since);
  waiting_[bin][kind] -= blocks;
  returned_[bin][kind] += blocks;
}

void LifeTable::censor(Kind kind, Clock since, double blocks) {
  const std::size_t bin = age_bin(now_, since);
  waiting_[bin][kind] -= blocks;
  passed_[bin][kind] += blocks / 2;
}

void LifeTable::fade(double factor) {
  for (auto* table : {&returned_, &passed_}) {
    for (std::size_t bin = 0, reached = bins_reached(); bin < reached; ++bin) {
      for (double& blocks : (*table)[bin])
        blocks = blocks < negligible_blocks ? 0 : blocks * factor;
    }
  }
}

void LifeTable::clear(Kind kind) {
  for (std::size_t bin = 0; bin < age_bins; ++bin) returned_[bin][kind] = passed_[bin][kind] = 0;
}

}  // namespace kvactor::core::adaptive
