#pragma once

#include <cstdint>

namespace kvactor::core::adaptive {

/// Keeps the score against `lru`, and turns it into how far the pool may differ from `lru`'s.
///
/// Each block evicted out of turn is a bet that can lose one hit. Hits won raise the credit, hits
/// lost lower it, and a small share of all traffic is added so that there is something to begin
/// with. The credit must cover what the open bets are likely to lose, which is judged by `lru`'s
/// hit ratio and not by the forecast. Without credit no bet is placed, and the policy is `lru`.
class Guard {
 public:
  /// Blocks were asked for, which the pool had or not, and which `lru` would have had or not.
  void score(std::int64_t blocks, bool hit, bool lru_hit);
  /// A request has ended, of which `lru` would have had `lru_hit_blocks`.
  void settle(std::int64_t request_blocks, std::int64_t lru_hit_blocks, std::int64_t pool_blocks);

  /// How many bets may be open.
  [[nodiscard]] std::int64_t bets() const;

 private:
  double credit_ = 0;
  double requests_ = 0;
  /// Over recent requests.
  double lru_hits_ = 0;
  double blocks_ = 0;
};

}  // namespace kvactor::core::adaptive
