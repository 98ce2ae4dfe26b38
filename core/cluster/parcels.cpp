#include "core/cluster/parcels.hpp"

#include <algorithm>
#include <utility>

#include "core/disk/format.hpp"

namespace kvactor::core::cluster {
namespace {

/// Part of the protocol, as `parcel_bytes` is.
constexpr std::size_t parcel_items = 128;

/// As much of an item as is contiguous from `offset` on.
std::span<std::byte> stretch(const Grant& grant, std::size_t item, std::uint64_t offset,
                             std::uint64_t limit_bytes) {
  const Grant::Place& place = grant.places[item];
  const std::uint64_t within = offset % place.extent_bytes;
  return {grant.extents[place.first_extent + offset / place.extent_bytes] + within,
          std::min(limit_bytes, place.extent_bytes - within)};
}

void append(Fabric::Memory& parcel, std::span<std::byte> next) {
  if (!parcel.empty() && parcel.back().data() + parcel.back().size() == next.data()) {
    parcel.back() = {parcel.back().data(), parcel.back().size() + next.size()};
  } else {
    parcel.push_back(next);
  }
}

}  // namespace

std::vector<Fabric::Memory> parcels_of(const Grant& grant, std::size_t first, std::size_t count,
                                       PartBytes part_bytes) {
  std::vector<Fabric::Memory> parcels;
  std::uint64_t room_bytes = 0;
  std::size_t first_in_parcel = first;
  for (std::size_t item = first; item < first + count; ++item) {
    const std::uint64_t size_bytes = part_bytes[grant.items[item].part];
    // A part that fits in a parcel is not cut, so that most parcels are contiguous.
    if (item - first_in_parcel == parcel_items || size_bytes > room_bytes) room_bytes = 0;
    for (std::uint64_t offset = 0; offset < size_bytes;) {
      if (room_bytes == 0) {
        parcels.emplace_back();
        room_bytes = parcel_bytes;
        first_in_parcel = item;
      }
      const auto next = stretch(grant, item, offset, std::min(size_bytes - offset, room_bytes));
      append(parcels.back(), next);
      offset += next.size();
      room_bytes -= next.size();
    }
  }
  return parcels;
}

std::uint32_t checksum_of(const Fabric::Memory& parcel, Fabric::Ticket ticket) {
  std::uint32_t sum = disk::checksum(std::as_bytes(std::span(&ticket, 1)));
  for (const std::span<std::byte> bytes : parcel) sum = disk::checksum(bytes, sum);
  return sum;
}

std::size_t leading_items(std::span<const Item> items, PartBytes part_bytes,
                          std::uint64_t limit_bytes) {
  std::size_t count = 0;
  for (std::uint64_t bytes = 0; count < items.size();) {
    const std::size_t end = block_end(items, count);
    bytes += bytes_of(items.subspan(count, end - count), part_bytes);
    if (count != 0 && bytes > limit_bytes) break;
    count = end;
  }
  return count;
}

std::uint64_t bytes_of(std::span<const Item> items, PartBytes part_bytes) {
  std::uint64_t total = 0;
  for (const Item& item : items) total += part_bytes[item.part];
  return total;
}

Grant merged(std::span<const Grant> grants) {
  std::vector<std::pair<const Grant*, std::size_t>> order;
  for (const Grant& grant : grants) {
    for (std::size_t item = 0; item < grant.items.size(); ++item) order.emplace_back(&grant, item);
  }
  std::ranges::sort(order, {}, [](auto each) { return position(each.first->items[each.second]); });

  Grant all;
  for (const auto& [grant, item] : order) {
    const Grant::Place& place = grant->places[item];
    const std::size_t end = item + 1 < grant->places.size() ? grant->places[item + 1].first_extent
                                                            : grant->extents.size();
    all.items.push_back(grant->items[item]);
    all.places.push_back({all.extents.size(), place.extent_bytes});
    const auto own =
        std::span(grant->extents).subspan(place.first_extent, end - place.first_extent);
    all.extents.insert(all.extents.end(), own.begin(), own.end());
  }
  return all;
}

}  // namespace kvactor::core::cluster
