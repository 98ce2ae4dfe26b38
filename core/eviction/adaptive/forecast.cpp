#include "core/eviction/adaptive/forecast.hpp"

#include <algorithm>
#include <span>

namespace kvactor::core::adaptive {
namespace {

/// For each age bin, the probability that a block which has reached the bin is reused in it.
using Hazards = std::array<double, age_bins>;
using ByKind = LifeTable::Row;

/// How many reused requests it takes until a kind's own data weighs as much as that of similar
/// kinds: for the kind's overall level, and for one of its bins.
constexpr double level_evidence = 8;
constexpr double bin_evidence = 16;
/// The same for the data of a subset of the blocks, against the forecast for all of them.
constexpr double subset_evidence = 4;

/// The hazards of all the kinds from `first` up to `end` together.
Hazards pooled(const LifeTable& table, Kind first, Kind end, double request_blocks) {
  Hazards hazards{};
  for (std::size_t bin = 0, reached = table.bins_reached(); bin < reached; ++bin) {
    double returned = 0;
    double observed = request_blocks;
    for (Kind kind = first; kind < end; ++kind) {
      returned += table.returned(bin, kind);
      observed += table.observed(bin, kind);
    }
    hazards[bin] = returned / observed;
  }
  return hazards;
}

/// How often one kind has come back, relative to what `baseline` expects of it.
double relative_returns(const LifeTable& table, Kind kind, const Hazards& baseline) {
  double returned = 1;
  double expected = 1;
  for (std::size_t bin = 0, reached = table.bins_reached(); bin < reached; ++bin) {
    returned += table.returned(bin, kind);
    expected += table.observed(bin, kind) * baseline[bin];
  }
  return returned / expected;
}

/// How much more often each kind comes back than its baseline says.
class Levels {
 public:
  explicit Levels(double prior_blocks) : prior_blocks_(prior_blocks) { levels_.fill(1); }

  void add(const LifeTable& table, Kind kind, const Hazards& baseline) {
    for (std::size_t bin = 0, reached = table.bins_reached(); bin < reached; ++bin) {
      returned_[kind] += table.returned(bin, kind);
      expected_[kind] += table.observed(bin, kind) * baseline[bin];
    }
  }

  /// Corrects the levels of the first `count` kinds by one factor for each group of kinds.
  template <class GroupOf>
  void refine(Kind count, GroupOf group_of) {
    ByKind returned{};
    ByKind expected{};
    for (Kind kind = 0; kind < count; ++kind) {
      returned[group_of(kind)] += returned_[kind];
      expected[group_of(kind)] += expected_[kind] * levels_[kind];
    }
    for (Kind kind = 0; kind < count; ++kind) {
      const std::size_t group = group_of(kind);
      levels_[kind] *= (returned[group] + prior_blocks_) / (expected[group] + prior_blocks_);
    }
  }

  [[nodiscard]] double of(Kind kind) const { return levels_[kind]; }

 private:
  double prior_blocks_;
  ByKind returned_{};
  ByKind expected_{};
  ByKind levels_{};
};

/// Sets each bin's rate to the best ratio of hits to time that a block in that bin can reach, over
/// all the later bins at which it could be evicted.
void best_rates(std::span<const double> hazards, std::span<float> rates) {
  /// Adjacent bins through which a block is worth keeping only as a whole. The figures are for one
  /// block that enters the first bin.
  struct Stretch {
    double hits;
    double time;
  };
  std::array<Stretch, age_bins> later{};
  std::size_t count = 0;
  for (std::size_t bin = hazards.size(); bin-- != 0;) {
    Stretch best{hazards[bin], bin_width(bin) * (1 - hazards[bin] / 2)};
    while (count != 0 && later[count - 1].hits * best.time >= best.hits * later[count - 1].time) {
      const Stretch next = later[--count];
      const double left = 1 - best.hits;
      best = {best.hits + left * next.hits, best.time + left * next.time};
    }
    later[count++] = best;
    rates[bin] = static_cast<float>(best.hits / best.time);
  }
}

}  // namespace

// Most kinds have too little data of their own. So each starts from the hazards of similar kinds,
// is scaled by the results for its turn, its growth and finally the kind itself, and departs from
// that curve only in the bins where it has much data.
void Forecast::fit(const LifeTable& table, double request_blocks) {
  const Hazards own = pooled(table, 0, own_kinds, request_blocks);
  const Hazards shared = pooled(table, first_shared_kind, last_block_kind, 1);
  const Hazards last = pooled(table, last_block_kind, kinds, 1);
  const auto baseline = [&](Kind kind) -> const Hazards& {
    if (kind < own_kinds) return own;
    return kind == last_block_kind ? last : shared;
  };

  last_blocks_return_ = relative_returns(table, last_block_kind, own) > 0.5;

  Levels levels(level_evidence * request_blocks);
  for (Kind kind = 0; kind < kinds; ++kind) levels.add(table, kind, baseline(kind));
  levels.refine(own_kinds, [](Kind kind) { return std::min<std::size_t>(turn_step_of(kind), 1); });
  levels.refine(own_kinds, [](Kind kind) {
    return growth_step_of(kind) + (turn_step_of(kind) == 0 ? 0 : growth_steps);
  });
  levels.refine(own_kinds, turn_step_of);
  levels.refine(kinds, [](Kind kind) { return std::size_t{kind}; });

  const double prior_blocks = bin_evidence * request_blocks;
  const std::size_t reached = table.bins_reached();
  for (Kind kind = 0; kind < kinds; ++kind) {
    Hazards hazards{};
    for (std::size_t bin = 0; bin < reached; ++bin) {
      const double prior = std::min(1.0, baseline(kind)[bin] * levels.of(kind));
      const double surprise = (table.returned(bin, kind) + prior_blocks) /
                              (table.observed(bin, kind) * prior + prior_blocks);
      hazards[bin] = std::min(1.0, prior * surprise);
      hazards_[kind][bin] = static_cast<float>(hazards[bin]);
    }
    best_rates(std::span(hazards).first(reached), worth_[kind]);
  }
}

// The general hazards are corrected by one factor for each group of kinds and ages, from the widest
// groups to the narrowest. Age has its own factors because a hint may say nothing about the first
// moments, in which an engine saves the same request again.
void Forecast::fit_subset(const Forecast& general, const LifeTable& table, double request_blocks) {
  const std::size_t reached = table.bins_reached();
  const double prior_blocks = subset_evidence * request_blocks;
  hazards_ = general.hazards_;
  const auto correct = [&](Kind first, Kind end, auto group_of) {
    std::array<double, std::max<std::size_t>(kinds, age_bins)> returned{};
    auto expected = returned;
    for (Kind kind = first; kind < end; ++kind) {
      for (std::size_t bin = 0; bin < reached; ++bin) {
        returned[group_of(kind, bin)] += table.returned(bin, kind);
        expected[group_of(kind, bin)] += table.observed(bin, kind) * hazards_[kind][bin];
      }
    }
    std::array<float, returned.size()> factors{};
    for (std::size_t group = 0; group < factors.size(); ++group) {
      factors[group] =
          static_cast<float>((returned[group] + prior_blocks) / (expected[group] + prior_blocks));
    }
    for (Kind kind = first; kind < end; ++kind) {
      for (std::size_t bin = 0; bin < reached; ++bin) {
        hazards_[kind][bin] = std::min(1.0F, hazards_[kind][bin] * factors[group_of(kind, bin)]);
      }
    }
  };
  const auto together = [](Kind, std::size_t) { return std::size_t{0}; };
  const auto by_age = [](Kind, std::size_t bin) { return bin / bins_per_level; };
  correct(0, own_kinds, together);
  correct(0, own_kinds, by_age);
  correct(own_kinds, kinds, [](Kind kind, std::size_t) { return std::size_t{kind}; });

  for (Kind kind = 0; kind < kinds; ++kind) {
    Hazards hazards{};
    std::copy_n(hazards_[kind].begin(), reached, hazards.begin());
    best_rates(std::span(hazards).first(reached), worth_[kind]);
  }
}

}  // namespace kvactor::core::adaptive
