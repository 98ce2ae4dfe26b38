#include "core/disk/read/locate.hpp"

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

Located locate(Inventory& inventory, const Disks& disks, CacheId cache,
               std::span<const Item> items) {
  const std::vector<EntryId> entries = inventory.find(cache, items);
  Located located;
  std::map<const File*, std::shared_ptr<const int>> files;
  std::vector<Place> places;
  for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
    end = block_end(items, first);
    places.clear();
    for (std::size_t i = first; i < end && entries[i] == no_entry; ++i) {
      const Place place = disks.find(cache, items[i].key, items[i].part);
      if (!place || place.disk->reader().entry_for(place.position) != no_entry ||
          place.cell().size_bytes != inventory.part_bytes(cache, items[i].part)) {
        break;
      }
      places.push_back(place);
    }
    if (places.size() != end - first) continue;

    located.items.insert(located.items.end(), &items[first], items.data() + end);
    for (const auto& [disk, position] : places) {
      Catalog& catalog = disk->catalog();
      const std::shared_ptr<File>& data_file = catalog.region_at(position).data_file;
      std::shared_ptr<const int>& file = files[data_file.get()];
      if (!file) file = keep_open(data_file);
      located.parts.push_back(
          {file, catalog.cell_at(position).offset, catalog.descriptor_at(position), position});
    }
  }
  return located;
}

std::vector<Code> confirm(Inventory& inventory, const Disks& disks, CacheId cache,
                          std::span<const PartRead> parts) {
  std::vector<Code> codes;
  codes.reserve(parts.size());
  for (const auto& [each, record] : parts) {
    const auto part = static_cast<std::uint32_t>(each.part);
    const EntryId entry = inventory.find(cache, each.key, part);
    Code code =
        entry != no_entry && inventory[entry].owner == each.write ? Code::miss : Code::voided;
    for (Disk* disk : disks) {
      const Place place{disk, disk->catalog().find(cache, each.key, part)};
      if (code == Code::ok || place.position == nowhere || place.cell().write != each.write)
        continue;
      code = place.position == record ? Code::ok : Code::miss;
    }
    codes.push_back(code);
  }
  return codes;
}

}  // namespace kvactor::core::disk
