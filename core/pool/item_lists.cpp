#include "core/pool/item_lists.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core {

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

std::vector<std::vector<Item>> shares_of(std::span<const Item> items, PartBytes part_bytes,
                                         std::size_t count, std::uint64_t least_bytes) {
  std::vector<std::vector<Item>> shares;
  count = std::min(count, bytes_of(items, part_bytes) / least_bytes);
  for (; !items.empty(); --count) {
    const std::uint64_t limit_bytes = count <= 1 ? UINT64_MAX : bytes_of(items, part_bytes) / count;
    const auto share = items.first(leading_items(items, part_bytes, limit_bytes));
    shares.emplace_back(share.begin(), share.end());
    items = items.subspan(share.size());
  }
  return shares;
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

}  // namespace kvactor::core
