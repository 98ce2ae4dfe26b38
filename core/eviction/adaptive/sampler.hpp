#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/eviction/adaptive/history.hpp"
#include "core/eviction/policy.hpp"

namespace kvactor::core::adaptive {

/// Unlike the tables' hashes, this is the same in every process, so that equal traffic gets equal
/// hits.
std::uint64_t fingerprint_of(CacheId cache, const Item& item);

/// An item of a request that has a ghost, or is about to get one.
struct Sample {
  std::uint64_t fingerprint = 0;
  /// The item's index in the request's chain.
  std::uint32_t item = 0;
  GhostId ghost = no_ghost;
  /// This sample stands for 2^`scale` blocks.
  std::uint8_t scale = 0;
};

/// Picks the blocks that the history remembers. A chain's blocks are mostly reused together, so a
/// few can stand for the rest. They are picked by depth, which is the same in every request that
/// has the block. For a very large pool the sample is also thinned by hash.
class Sampler {
 public:
  /// Replaces `samples` with those of the request, in chain order.
  void pick(const Request& request, std::vector<Sample>& samples);
  /// False for an earlier sample that has since been thinned out.
  [[nodiscard]] bool keeps(std::uint64_t fingerprint) const {
    // The history's index uses the lowest bits and the upper half.
    return (fingerprint >> 16U) % (std::uint64_t{1} << thinning_) == 0;
  }

  /// Adjusts the thinning so that a pool of `entries` has no more than about `most_samples`.
  void adjust_thinning(std::size_t entries, std::size_t most_samples);

  /// The mean length of recent requests.
  [[nodiscard]] double request_items() const { return items_ / requests_; }

 private:
  /// One sample in 2^`thinning_` is kept.
  unsigned thinning_ = 0;
  /// Decaying sums over recent requests. They start as if after one request of a single block.
  double requests_ = 1;
  double items_ = 1;
  double picked_by_depth_ = 1;
};

}  // namespace kvactor::core::adaptive
