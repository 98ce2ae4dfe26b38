#pragma once

#include <cstddef>
#include <deque>
#include <vector>

#include "core/eviction/adaptive/forecast.hpp"
#include "core/eviction/adaptive/guard.hpp"
#include "core/eviction/adaptive/hints.hpp"
#include "core/eviction/adaptive/history.hpp"
#include "core/eviction/adaptive/life_table.hpp"
#include "core/eviction/adaptive/runs.hpp"
#include "core/eviction/adaptive/sampler.hpp"
#include "core/eviction/policy.hpp"

namespace kvactor::core::adaptive {

/// Bounds on the number of ghosts in the history. Within them it keeps a few for each ghost whose
/// block is in the pool.
struct HistoryLimits {
  std::size_t least_ghosts = std::size_t{1} << 16U;
  std::size_t most_ghosts = std::size_t{1} << 20U;
};

/// The default eviction policy. It learns from requests which kinds of blocks are reused and when,
/// and evicts those with the fewest expected hits for the time that they would stay. It departs
/// from LRU order only as far as doing so has gained hits. docs/eviction.md describes the design.
class Adaptive final : public Policy {
 public:
  explicit Adaptive(HistoryLimits limits = {}) : limits_(limits) {}

  void insert(EntryId entry) override;
  void erase(EntryId entry) override;
  void record_request(const Request& request) override;
  void protect(std::span<const EntryId> chain) override;
  void forget_cache(CacheId cache) override { hints_.forget_cache(cache); }
  [[nodiscard]] std::optional<float> worth(EntryId entry) const override;
  void offer_victims(absl::FunctionRef<bool(EntryId)> visit) override;

  /// How many sampled blocks the policy remembers, in the pool or not.
  [[nodiscard]] std::size_t ghosts() const { return history_.size(); }

 private:
  /// Where a request stands in its conversation.
  struct Lineage {
    unsigned turn = 0;
    /// How many of the request's leading blocks were in earlier requests.
    std::size_t seen_blocks = 0;
    Kind seen_kind = 0;
    Kind added_kind = 0;
    /// How many of the request's leading blocks other conversations have had too.
    std::size_t forked_blocks = 0;
    /// How many of those another conversation was the last to use, so that its hint still applies.
    std::size_t borrowed_blocks = 0;
  };

  /// What decides a block's worth.
  struct Label {
    Kind kind = unclassified;
    HintId hint = no_hint;
  };

  void score_against_lru(const Request& request);
  void classify(const Request& request);
  [[nodiscard]] Lineage lineage_of(const Request& request, bool with_forks) const;
  void find_forks(const Request& request, const Ghost& previous, Lineage& lineage) const;
  Label record(const Request& request, const Sample& sample, Label label, const Lineage& lineage,
               bool is_probe);
  void end_wait(const Ghost& ghost);
  void tidy_history();
  void forget(GhostId id);
  void learn();
  [[nodiscard]] std::size_t ghost_limit() const;

  HistoryLimits limits_;
  Runs runs_;
  /// The ghost of each entry, or `no_ghost`, by entry id.
  std::deque<GhostId> ghost_of_;
  GhostHistory history_;
  LifeTable table_;
  Forecast forecast_;
  Hints hints_{forecast_};
  Guard guard_;
  Sampler sampler_;
  std::size_t entries_ = 0;
  std::size_t samples_since_fit_ = 0;
  /// The samples of the request that is being recorded.
  std::vector<Sample> samples_;
};

}  // namespace kvactor::core::adaptive
