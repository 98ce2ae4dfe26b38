#include "core/pool/geometry.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>

namespace kvactor::core {
namespace {

/// Small slots are whole cache lines, so that two copying threads never write to the same line.
constexpr std::uint64_t line_bytes = 64;
/// A small pool gets small slabs, so that several size classes can still share it.
constexpr std::uint64_t wanted_slabs = 64;
constexpr std::uint64_t largest_pool_bytes = std::uint64_t{1} << 50U;

}  // namespace

Geometry::Geometry(std::uint64_t pool_bytes)
    : slab_bytes_(static_cast<std::uint32_t>(
          std::clamp(std::bit_floor(pool_bytes / wanted_slabs), page_bytes, huge_page_bytes))),
      slabs_(static_cast<std::uint32_t>(
          std::min(pool_bytes, largest_pool_bytes) /
          (slab_bytes_ + slab_bytes_ / page_bytes * sizeof(std::uint64_t)))) {}

Fit Geometry::fit(std::uint64_t part_bytes) const {
  if (part_bytes <= page_bytes) {
    return {static_cast<std::uint32_t>(round_up(part_bytes, line_bytes)), 1};
  }
  constexpr std::uint64_t candidates = 32;
  constexpr double tolerated_waste = 1.03;
  const std::uint64_t slab_pages = slab_bytes_ / page_bytes;
  const std::uint64_t part_pages = divide_up(part_bytes, page_bytes);
  const std::uint64_t fewest = std::max<std::uint64_t>(1, slab_pages / part_pages);

  Fit best;
  double best_pages = std::numeric_limits<double>::max();
  for (auto cuts = fewest; cuts <= std::min(slab_pages, fewest + candidates); ++cuts) {
    const std::uint64_t slot_pages = slab_pages / cuts;
    const std::uint64_t slots = divide_up(part_pages, slot_pages);
    const std::uint64_t per_slab = slab_pages / slot_pages;
    const double pages = static_cast<double>(slots * slab_pages) / static_cast<double>(per_slab);
    if (pages < best_pages) {
      best = {static_cast<std::uint32_t>(slot_pages * page_bytes),
              static_cast<std::uint32_t>(slots)};
      best_pages = pages;
    }
    if (best_pages <= static_cast<double>(part_pages) * tolerated_waste) break;
  }
  return best;
}

bool Geometry::holds(std::uint64_t blocks, std::span<const std::uint64_t> part_bytes) const {
  std::map<std::uint32_t, std::uint64_t> slots_by_size;
  for (const std::uint64_t size_bytes : part_bytes) {
    const Fit part = fit(size_bytes);
    slots_by_size[part.slot_bytes] += part.slots * blocks;
  }
  std::uint64_t needed = 0;
  for (const auto& [slot_bytes, slots] : slots_by_size) {
    needed += divide_up(slots, slab_bytes_ / slot_bytes);
  }
  return needed <= slabs_;
}

std::uint64_t pool_bytes_for(std::uint64_t blocks, std::uint64_t block_bytes) {
  block_bytes = std::max<std::uint64_t>(block_bytes, 1);
  if (blocks <= largest_pool_bytes / block_bytes) {
    for (auto size = round_up(blocks * block_bytes, page_bytes); size <= largest_pool_bytes;
         size += round_up(size / wanted_slabs + 1, page_bytes)) {
      if (Geometry(size).holds(blocks, {&block_bytes, 1})) return size;
    }
  }
  return std::numeric_limits<std::uint64_t>::max();
}

}  // namespace kvactor::core
