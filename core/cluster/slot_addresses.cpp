#include "core/cluster/slot_addresses.hpp"

#include <algorithm>
#include <atomic>

#include "core/pool/generations.hpp"

namespace kvactor::core::cluster {

SlotAddresses SlotAddresses::of(const Grant& grant, std::span<std::byte> pool) {
  const Generations generations(pool);
  SlotAddresses where;
  for (const Grant::Place& place : grant.places) where.extent_bytes.push_back(place.extent_bytes);
  for (const std::byte* extent : grant.extents) {
    const auto offset = static_cast<std::uint64_t>(extent - pool.data());
    where.extents.push_back({offset, generations.of(offset)});
  }
  return where;
}

std::optional<Grant> SlotAddresses::in(std::span<std::byte> pool, std::vector<Item> items,
                                       std::span<const std::uint64_t> part_bytes) const {
  if (extent_bytes.size() != items.size()) return std::nullopt;
  const std::uint64_t data_bytes = Geometry(pool.size()).data_bytes();
  Grant grant{std::move(items), {}, {}, true};
  for (std::size_t i = 0; i < grant.items.size(); ++i) {
    const std::uint32_t size_bytes = extent_bytes[i];
    if (size_bytes == 0 || size_bytes > data_bytes) return std::nullopt;
    const std::size_t first = grant.extents.size();
    const std::uint64_t count = divide_up(part_bytes[grant.items[i].part], size_bytes);
    if (count > extents.size() - first) return std::nullopt;
    grant.places.push_back({first, size_bytes});
    for (const Extent& extent : std::span(extents).subspan(first, count)) {
      if (extent.offset > data_bytes - size_bytes) return std::nullopt;
      grant.extents.push_back(&pool[extent.offset]);
    }
  }
  if (grant.extents.size() != extents.size()) return std::nullopt;
  return grant;
}

bool SlotAddresses::is_intact(std::span<std::byte> pool) const {
  const Generations generations(pool);
  std::atomic_thread_fence(std::memory_order_acquire);
  return std::ranges::all_of(extents, [&](const Extent& extent) {
    return generations.of(extent.offset) == extent.generation;
  });
}

}  // namespace kvactor::core::cluster
