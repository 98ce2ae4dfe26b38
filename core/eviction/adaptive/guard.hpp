#pragma once

#include <cstdint>

namespace kvactor::core::adaptive {

/// Bounds the policy's loss against LRU. It counts hits won and lost against LRU, and from them
/// decides how many blocks may be evicted out of LRU order.
///
/// Each block evicted out of turn is a bet that can lose one hit. Hits won raise the credit, hits
/// lost lower it, and a small share of all traffic is added so that there is something to begin
/// with. The credit must cover what the open bets are likely to lose, which is judged by `lru`'s
/// hit ratio and not by the forecast. Without credit no bet is placed, and the policy is `lru`.
class Guard {
 public:
  /// Records a request for `blocks`: whether the pool had them, and whether LRU would have.
  void score(std::int64_t blocks, bool hit, bool lru_hit);
  /// Records the end of a request, of which LRU would have hit `lru_hit_blocks`.
  void settle(std::int64_t request_blocks, std::int64_t lru_hit_blocks, std::int64_t pool_blocks);

  /// How many bets may be open.
  [[nodiscard]] std::int64_t bets() const;

 private:
  double credit_ = 0;
  double requests_ = 0;
  /// Decaying sums over recent requests.
  double lru_hits_ = 0;
  double blocks_ = 0;
};

}  // namespace kvactor::core::adaptive
