#pragma once

#include <cstdint>
#include <span>

#include "kvactor/units.hpp"

namespace kvactor::core {

/// Slots of this size and more are aligned to it, for direct I/O.
inline constexpr std::uint64_t page_bytes = 4_KiB;
inline constexpr std::uint64_t huge_page_bytes = 2_MiB;

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}
constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

/// How a part is stored: as `slots` extents of one size, of which the last may not be full.
struct Fit {
  std::uint32_t slot_bytes = 0;
  std::uint32_t slots = 0;
};

/// The layout of a pool: equal slabs, followed by a generation for each of their pages.
class Geometry {
 public:
  explicit Geometry(std::uint64_t pool_bytes);

  [[nodiscard]] std::uint32_t slab_bytes() const { return slab_bytes_; }
  [[nodiscard]] std::uint32_t slabs() const { return slabs_; }
  /// The slabs together, which is also where the generations start.
  [[nodiscard]] std::uint64_t data_bytes() const { return std::uint64_t{slabs_} * slab_bytes_; }

  /// Chooses the largest slot size for such a part that wastes little of a slab.
  [[nodiscard]] Fit fit(std::uint64_t part_bytes) const;

  /// Whether the empty pool has room for this many blocks of these parts.
  [[nodiscard]] bool holds(std::uint64_t blocks, std::span<const std::uint64_t> part_bytes) const;

 private:
  std::uint32_t slab_bytes_;
  std::uint32_t slabs_;
};

/// Returns a pool size, close to the smallest, that holds this many one-part blocks, or UINT64_MAX
/// if no pool does.
std::uint64_t pool_bytes_for(std::uint64_t blocks, std::uint64_t block_bytes);

}  // namespace kvactor::core
