#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/pool/grant.hpp"

namespace kvactor::core::cluster {

/// Where a grant lies in its pool, for another process that has mapped that pool.
struct SlotAddresses {
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t generation = 0;
  };

  /// One for each item.
  std::vector<std::uint32_t> extent_bytes;
  std::vector<Extent> extents;

  /// Requires that the grant's lease is held.
  static SlotAddresses of(const Grant& grant, std::span<std::byte> pool);

  /// Nothing if it does not fit these items, or points outside the pool.
  [[nodiscard]] std::optional<Grant> in(std::span<std::byte> pool, std::vector<Item> items,
                                        std::span<const std::uint64_t> part_bytes) const;

  /// Whether all that was read from there before this call was still the grant's, whatever has
  /// become of the lease and of the pool's owner. Requires that `in` has accepted it.
  [[nodiscard]] bool is_intact(std::span<std::byte> pool) const;
};

}  // namespace kvactor::core::cluster
