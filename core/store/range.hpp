#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/store/index.hpp"

namespace kvactor::core::store {

/// The most that a node asks of the store at once. Each limit admits one block of any size.
struct ReadLimits {
  /// Of one request, which its last part may exceed by half.
  std::uint64_t range_bytes = 0;
  /// Of the blocks that one load brings into the pool before it pins them.
  std::uint64_t window_bytes = 0;
  std::size_t window_blocks = 0;

  /// How many of the leading items are one window.
  [[nodiscard]] std::size_t window_of(std::span<const Item> items, PartBytes part_bytes) const;
};

/// Parts of one object that one request reads, in the order of their offsets.
using Range = std::vector<Location>;

/// Gathers parts that lie near each other. The ranges are in the order of the parts that come first
/// in `parts`. No part may be named twice.
std::vector<Range> plan_ranges(std::span<const Location> parts, const ReadLimits& limits);

/// Reads a range into the slots of a grant that has an item for each part, and verifies the
/// checksums. It blocks. Gives `ok` or `checksum_mismatch` for each part.
Result<std::vector<Code>> read_range(Bucket& bucket, const Range& range, const Grant& slots,
                                     const Limit& limit);

}  // namespace kvactor::core::store
