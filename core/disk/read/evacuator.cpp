#include "core/disk/read/evacuator.hpp"

#include <algorithm>
#include <array>

#include "core/model/limits.hpp"

namespace kvactor::core::disk {

bool Evacuator::advance(bool may_read) {
  const auto found = std::ranges::find_if(
      catalog_.regions, [](const auto& each) { return each.second.needs_evacuation; });
  if (found == catalog_.regions.end()) return false;
  Region& region = found->second;

  std::erase_if(being_read_, [this](Position each) { return reader_.entry_for(each) == no_entry; });
  for (std::size_t looked_at = 0; may_read && next_cell_ < region.cells.size(); ++looked_at) {
    // One read is always allowed, or steady loads could delay this region for ever, and with it
    // every removal, since no commit starts while a region must be retired.
    if (reader_.is_saturated() && !being_read_.empty()) return false;
    if (looked_at == batch_items) return true;
    read_if_there_is_room(region, next_cell_++);
  }
  if (!being_read_.empty()) return false;
  region.needs_evacuation = false;
  next_cell_ = 0;
  return true;
}

void Evacuator::read_if_there_is_room(const Region& region, std::uint32_t cell) {
  const std::optional<CacheId> cache = catalog_.cache_served_by(region, cell);
  if (!cache) return;
  const Item item{region.cells[cell].key, region.cells[cell].part};
  if (inventory_.find(*cache, item.key, item.part) != no_entry) return;
  const Position position = position_of(region.number, cell);
  if (reader_.entry_for(position) == no_entry) {
    if (max_blocks_ && inventory_.blocks() + being_read_.size() >= *max_blocks_) return;
    if (!inventory_.allocator().has_room(inventory_.needs(*cache, std::array{item}))) return;
    reader_.add(position, inventory_.create(*cache, item));
  }
  reader_.read_up_to(position, Reader::whole_part);
  reader_.submit();
  being_read_.push_back(position);
}

}  // namespace kvactor::core::disk
