#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "core/eviction/adaptive/forecast.hpp"
#include "core/eviction/adaptive/guard.hpp"
#include "core/eviction/adaptive/history.hpp"
#include "core/eviction/adaptive/life_table.hpp"
#include "core/eviction/adaptive/runs.hpp"
#include "core/eviction/adaptive/sampler.hpp"
#include "core/eviction/policy.hpp"

namespace kvactor::core::adaptive {

/// The history has a few marks for each one in the pool, within these limits.
struct HistoryLimits {
  std::size_t least_ghosts = std::size_t{1} << 16U;
  std::size_t most_ghosts = std::size_t{1} << 20U;
};

/// Learns from the requests which kinds of blocks come back and when, and evicts those that promise
/// the fewest hits for the time that they would stay. It departs from `lru` only as far as that has
/// paid. docs/eviction.md has the whole picture.
class Adaptive final : public Policy {
 public:
  explicit Adaptive(HistoryLimits limits = {}) : limits_(limits) {}

  void insert(EntryId entry) override;
  void erase(EntryId entry) override;
  void record_request(const Request& request) override;
  void protect(std::span<const EntryId> chain) override;
  void offer_victims(absl::FunctionRef<bool(EntryId)> visit) override;

  /// How many sampled blocks it remembers, in the pool or not.
  [[nodiscard]] std::size_t ghosts() const { return history_.size(); }

 private:
  /// Where a request stands in its conversation.
  struct Lineage {
    unsigned turn = 0;
    /// How many leading blocks earlier requests have had.
    std::size_t seen_blocks = 0;
    Kind seen_kind = 0;
    Kind added_kind = 0;
  };

  void score_against_lru(const Request& request);
  void classify(const Request& request);
  [[nodiscard]] Lineage lineage_of(const Request& request) const;
  Kind record(const Request& request, const Sample& sample, Kind kind, unsigned turn);
  void end_wait(const Ghost& ghost);
  void tidy_history();
  void forget(GhostId id);
  void learn();
  [[nodiscard]] std::size_t ghost_limit() const;

  HistoryLimits limits_;
  Runs runs_;
  /// By entry id.
  std::deque<GhostId> ghost_of_;
  GhostHistory history_;
  LifeTable table_;
  Forecast forecast_;
  Guard guard_;
  Sampler sampler_;
  std::size_t entries_ = 0;
  std::size_t samples_since_fit_ = 0;
  /// Of the request being heard.
  std::vector<Sample> samples_;
};

}  // namespace kvactor::core::adaptive
