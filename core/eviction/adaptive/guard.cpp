#include "core/eviction/adaptive/guard.hpp"

#include <algorithm>

namespace kvactor::core::adaptive {
namespace {

/// The share of all blocks that may be lost in order to learn.
constexpr double exploration_share = 0.002;
/// The blocks bet against are the least promising, so they come back less often than the average.
constexpr double risk_per_lru_hit = 2.0 / 3;
/// However rarely `lru` hits, a bet is taken to lose this often.
constexpr double least_risk = 1.0 / 16;
/// A short history hides the blocks that are reused late. Until this many requests have been seen,
/// every bet is assumed to lose, and after that fewer in proportion.
constexpr double warm_up_requests = 128;
/// The factor by which each request decays the sums behind LRU's hit ratio.
constexpr double kept_per_request = 1 - 1.0 / 128;

}  // namespace

void Guard::score(std::int64_t blocks, bool hit, bool lru_hit) {
  if (hit != lru_hit) credit_ += static_cast<double>(hit ? blocks : -blocks);
}

void Guard::settle(std::int64_t request_blocks, std::int64_t lru_hit_blocks,
                   std::int64_t pool_blocks) {
  ++requests_;
  blocks_ = blocks_ * kept_per_request + static_cast<double>(request_blocks);
  lru_hits_ = lru_hits_ * kept_per_request + static_cast<double>(lru_hit_blocks);
  // The credit is capped at what the pool could lose at once, so that the bets stop soon if the
  // traffic changes for the worse. Debts have the same cap, since removals cause them too.
  const auto limit = static_cast<double>(pool_blocks);
  credit_ =
      std::clamp(credit_ + exploration_share * static_cast<double>(request_blocks), -limit, limit);
}

std::int64_t Guard::bets() const {
  const double risk = std::max({risk_per_lru_hit * lru_hits_ / (blocks_ + 1),
                                warm_up_requests / (requests_ + 1), least_risk});
  return static_cast<std::int64_t>(credit_ / std::min(risk, 1.0));
}

}  // namespace kvactor::core::adaptive
