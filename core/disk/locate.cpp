#include "core/disk/locate.hpp"

#include <map>
#include <memory>
#include <utility>

namespace kvactor::core::disk {
namespace {

/// Returns the file's descriptor, in a pointer that keeps the file open.
std::shared_ptr<const int> keep_open(const std::shared_ptr<File>& file) {
  const auto held =
      std::make_shared<std::pair<std::shared_ptr<File>, int>>(file, file->descriptor());
  return {held, &held->second};
}

}  // namespace

Located locate(Inventory& inventory, Catalog& catalog, const Space& space, const Reader& reader,
               CacheId cache, std::span<const Item> items) {
  const std::vector<EntryId> entries = inventory.find(cache, items);
  Located located;
  std::map<std::uint64_t, std::shared_ptr<const int>> files;
  std::vector<Position> positions;
  for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
    end = block_end(items, first);
    positions.clear();
    for (std::size_t i = first; i < end && entries[i] == no_entry; ++i) {
      const Position position = catalog.find(cache, items[i].key, items[i].part);
      if (position == nowhere || space.is_old(position) || reader.entry_for(position) != no_entry ||
          catalog.cell_at(position).size_bytes != inventory.part_bytes(cache, items[i].part)) {
        break;
      }
      positions.push_back(position);
    }
    if (positions.size() != end - first) continue;

    located.items.insert(located.items.end(), &items[first], items.data() + end);
    for (const Position position : positions) {
      std::shared_ptr<const int>& file = files[region_of(position)];
      if (!file) file = keep_open(catalog.region_at(position).data_file);
      located.parts.push_back(
          {file, catalog.cell_at(position).offset, catalog.descriptor_at(position), position});
    }
  }
  return located;
}

std::vector<Code> confirm(Inventory& inventory, Catalog& catalog, CacheId cache,
                          std::span<const PartRead> parts) {
  std::vector<Code> codes;
  codes.reserve(parts.size());
  for (const auto& [each, record] : parts) {
    const auto part = static_cast<std::uint32_t>(each.part);
    const Position position = catalog.find(cache, each.key, part);
    const EntryId entry = inventory.find(cache, each.key, part);
    const bool is_held = (position != nowhere && catalog.cell_at(position).write == each.write) ||
                         (entry != no_entry && inventory[entry].owner == each.write);
    codes.push_back(position == record ? Code::ok : is_held ? Code::miss : Code::voided);
  }
  return codes;
}

}  // namespace kvactor::core::disk
