#include "core/disk/members/recheck.hpp"

#include <algorithm>

#include "core/model/limits.hpp"

namespace kvactor::core::disk {

void Rechecks::add_gained(CacheId cache, std::vector<Written> parts) {
  if (!parts.empty()) batches_.push_back({cache, false, std::move(parts)});
}

void Rechecks::add_lost(CacheId cache, std::vector<Written> parts) {
  if (!parts.empty()) batches_.push_back({cache, true, std::move(parts)});
}

void Rechecks::remove_cache(CacheId cache) {
  std::erase_if(batches_, [cache](const Batch& batch) { return batch.cache == cache; });
  found_.erase(cache);
}

bool Rechecks::has_losses() const {
  return std::ranges::any_of(batches_, &Batch::are_lost);
}

void Rechecks::advance() {
  for (std::size_t checked = 0; checked < batch_items && !batches_.empty(); ++checked) {
    Batch& batch = batches_.front();
    check(batch, batch.parts[batch.checked++]);
    if (batch.checked == batch.parts.size()) batches_.pop_front();
  }
}

/// A part may be gone again since it was checked, and its loss would be reported before this.
Rechecks::Found Rechecks::take_found() {
  for (auto& [cache, parts] : found_) {
    std::erase_if(parts, [this, cache = cache](const Written& each) {
      const auto part = static_cast<std::uint32_t>(each.part);
      return !disks_.find(cache, each.key, part) &&
             pool_.inventory().find(cache, each.key, part) == no_entry;
    });
  }
  return std::exchange(found_, {});
}

void Rechecks::check(const Batch& batch, const Written& part) {
  Inventory& inventory = pool_.inventory();
  const auto index = static_cast<std::uint32_t>(part.part);
  const EntryId entry = inventory.find(batch.cache, part.key, index);
  const Place place = disks_.find(batch.cache, part.key, index);
  if (entry == no_entry && !place) return pool_.report_lost(batch.cache, part);

  const WriteId write = entry != no_entry ? inventory[entry].owner : place.cell().write;
  if (write != part.write) pool_.report_replaced(batch.cache, part);
  if (write != part.write || !batch.are_lost)
    found_[batch.cache].push_back({part.key, write, part.part});
  if (entry == no_entry) inventory.shared_index().put_on_disk(batch.cache, part.key, index);
  if (!place && batch.are_lost) spill_(entry);
}

}  // namespace kvactor::core::disk
