#include "core/disk/members/caches.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core::disk {
namespace {

/// A damaged or forged index may name parts that the cache does not have.
std::vector<Written> within(std::size_t parts, std::vector<Written> found) {
  std::erase_if(found, [parts](const Written& each) { return each.part >= parts; });
  return found;
}

}  // namespace

/// A mark is noted only when every disk has the removals before it, or a debt for them. So the
/// highest mark holds for all the disks that have no debt.
Holdings Caches::list(const Key& identity) {
  Holdings all;
  for (Disk* disk : disks_) {
    if (supervisor_.debts().is_behind(disk->id(), identity)) continue;
    Holdings held = disk->catalog().list(identity);
    all.store_position = std::max(all.store_position, held.store_position);
    if (all.spec_text.empty()) all.spec_text = std::move(held.spec_text);
    if (held.epoch < all.epoch) continue;
    if (std::exchange(all.epoch, held.epoch) != held.epoch) {
      all.parts.clear();
      all.mark = {};
    }
    all.mark = std::max(all.mark, held.mark);
    all.parts.insert(all.parts.end(), held.parts.begin(), held.parts.end());
  }
  return all;
}

std::vector<Written> Caches::parts_on(Disk& disk, const Open& open) {
  return within(open.parts, disk.catalog().list(open.identity).parts);
}

void Caches::add(CacheId cache, Open open, std::span<const Written> listed) {
  Open& added = open_[cache] = std::move(open);
  for (Disk* disk : disks_) {
    const std::optional<Standing> standing = disk->catalog().standing_of(added.identity);
    if (!standing || supervisor_.debts().is_behind(disk->id(), added.identity)) continue;
    added.store_position = std::max(added.store_position, standing->store_position);
    if (standing->epoch == added.epoch) added.mark = std::max(added.mark, standing->mark);
  }
  for (Disk* disk : disks_) open_on(*disk, cache, added);
  if (!has_changed_) return;
  rechecks_.add_lost(cache, {listed.begin(), listed.end()});
  for (Disk* disk : disks_) rechecks_.add_gained(cache, parts_on(*disk, added));
}

void Caches::open_on(Disk& disk, CacheId cache, const Open& open) {
  Catalog& catalog = disk.catalog();
  catalog.add_cache(cache, open.identity, open.parts, open.spec_text);
  if (!supervisor_.keeps_label()) return;
  if (catalog.standing_of(open.identity)->epoch != open.epoch) catalog.reset(cache, open.epoch);
  catch_up(disk, cache, open);
  if (supervisor_.debts().has_debt(disk.id(), open.identity)) return;
  // A new disk has neither yet. A position without its mark would hide removals from a cluster.
  catalog.set_mark(cache, std::max(catalog.standing_of(open.identity)->mark, open.mark));
  catalog.set_store_position(cache, open.store_position);
}

void Caches::catch_up(Disk& disk, CacheId cache, const Open& open) {
  const Debts::Catchup missed = supervisor_.debts().catch_up(disk.id(), open.identity);
  missed.drops_all ? drop(disk, cache, open) : disk.catalog().remove(cache, missed.removed);
}

void Caches::drop(Disk& disk, CacheId cache, const Open& open) {
  std::vector<Written> parts = parts_on(disk, open);
  for (const Written& each : parts) {
    const Item item{each.key, static_cast<std::uint32_t>(each.part)};
    disk.catalog().remove(cache, {&item, 1});
  }
  rechecks_.add_lost(cache, std::move(parts));
  // A stranger may have followed removals that the other disks have not.
  const Standing standing = *disk.catalog().standing_of(open.identity);
  if (standing.mark > open.mark || standing.store_position > open.store_position) {
    disk.catalog().erase_notes(cache);
  }
}

void Caches::remove_cache(CacheId cache) {
  for (Disk* disk : disks_) disk->catalog().remove_cache(cache);
  rechecks_.remove_cache(cache);
  open_.erase(cache);
}

void Caches::remove(CacheId cache, std::span<const Item> items) {
  for (Disk* disk : disks_) disk->catalog().remove(cache, items);
  if (!supervisor_.keeps_label() || items.empty()) return;
  supervisor_.debts().add(open_.at(cache).identity, {false, {items.begin(), items.end()}});
}

void Caches::reset(CacheId cache, Epoch epoch) {
  open_.at(cache).epoch = epoch;
  open_.at(cache).mark = {};
  for (Disk* disk : disks_) disk->catalog().reset(cache, epoch);
  if (supervisor_.keeps_label()) supervisor_.debts().add(open_.at(cache).identity, {true});
}

void Caches::drop_all(CacheId cache) {
  const Open& open = open_.at(cache);
  for (Disk* disk : disks_) drop(*disk, cache, open);
  supervisor_.debts().add(open.identity, {true});
}

void Caches::set_mark(CacheId cache, Mark mark) {
  open_.at(cache).mark = mark;
  for (Disk* disk : disks_) {
    if (supervisor_.debts().has_debt(disk->id(), open_.at(cache).identity)) continue;
    disk->catalog().set_mark(cache, mark);
  }
}

void Caches::set_store_position(CacheId cache, Mark position) {
  open_.at(cache).store_position = position;
  for (Disk* disk : disks_) {
    if (supervisor_.debts().has_debt(disk->id(), open_.at(cache).identity)) continue;
    disk->catalog().set_store_position(cache, position);
  }
}

/// Its label may also tell of removals that the other disks have missed.
void Caches::arrived(Disk& disk, std::map<Key, Holdings>& holdings) {
  has_changed_ |= supervisor_.started().has_value();
  for (const auto& [cache, open] : open_) {
    open_on(disk, cache, open);
    for (Disk* other : disks_) catch_up(*other, cache, open);
    rechecks_.add_gained(cache, within(open.parts, std::move(holdings[open.identity].parts)));
  }
}

void Caches::left(Disk& disk) {
  has_changed_ = true;
  for (const auto& [cache, open] : open_) rechecks_.add_lost(cache, parts_on(disk, open));
}

}  // namespace kvactor::core::disk
