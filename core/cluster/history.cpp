#include "core/cluster/history.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core::cluster {

disk::Mark History::mark() const {
  return removals.empty() ? base : disk::Mark{base.count + removals.size(), removals.back().id};
}

History History::last_step() const {
  const std::size_t before = removals.size() - 1;
  const disk::Mark from{base.count + before, before == 0 ? base.id : removals[before - 1].id};
  return {epoch, {}, from, {removals.back()}, store_position};
}

void History::note(const disk::Mark& point) {
  if (point.id == 0) return;
  if (const auto known = std::ranges::find(seen, point.id, &disk::Mark::id); known != seen.end()) {
    known->count = std::max(known->count, point.count);
    return;
  }
  if (seen.size() >= max_seen) seen.erase(seen.begin());
  seen.push_back(point);
}

void History::note_all(const History& other) {
  // In front, so that the other side's old entries do not push out this side's recent ones.
  const std::vector<disk::Mark> own = std::exchange(seen, other.seen);
  for (const disk::Mark& point : own) note(point);
  note({0, other.epoch.id});
  note(other.mark());
}

void History::begin_epoch(std::uint64_t id) {
  note({0, epoch.id});
  note(mark());
  epoch = {epoch.counter + 1, id};
  base = {};
  removals.clear();
}

void History::remove(Removal removal) {
  if (removal.id != mark().id) note(mark());
  removals.push_back(std::move(removal));
  trim_log();
}

void History::lengthen_log(const History& other) {
  if (other.epoch != epoch || other.base.count >= base.count || !other.log_contains(base)) return;
  const auto earlier = static_cast<std::ptrdiff_t>(base.count - other.base.count);
  removals.insert(removals.begin(), other.removals.begin(), other.removals.begin() + earlier);
  base = other.base;
  trim_log();
}

void History::trim_log() {
  std::size_t items = 0;
  for (const Removal& each : removals) items += each.items.size();
  while (removals.size() > max_removals || (items > max_removed_items && removals.size() > 1)) {
    items -= removals.front().items.size();
    base = {base.count + 1, removals.front().id};
    removals.pop_front();
  }
}

bool History::includes(const disk::Epoch& other) const {
  if (other.counter >= epoch.counter) return other == epoch;
  return other.counter == 0 || std::ranges::count(seen, other.id, &disk::Mark::id) != 0;
}

bool History::includes(const disk::Mark& other) const {
  const auto reaches = [&](const disk::Mark& point) {
    return point.id == other.id && point.count >= other.count;
  };
  return other.count == 0 || reaches(mark()) || std::ranges::any_of(seen, reaches);
}

bool History::includes(const History& other) const {
  return includes(other.epoch) && includes(other.mark());
}

bool History::log_contains(const disk::Mark& other) const {
  if (other.count <= base.count) return other == base;
  return other.count <= mark().count && removals[other.count - base.count - 1].id == other.id;
}

std::optional<std::vector<Item>> History::missed_by(const History& other) const {
  if (!other.includes(epoch)) return std::nullopt;
  std::size_t first = removals.size();
  while (first != 0 && !other.includes(disk::Mark{base.count + first, removals[first - 1].id})) {
    --first;
  }
  if (first == 0 && !other.includes(base)) return std::nullopt;
  std::vector<Item> items;
  for (; first < removals.size(); ++first) {
    for (const Item& item : removals[first].items) {
      items.push_back({item.key, item.part, static_cast<std::uint32_t>(items.size())});
    }
  }
  return items;
}

std::optional<std::vector<Item>> History::removed_since(const disk::Mark& point) const {
  if (!log_contains(point)) return std::nullopt;
  std::vector<Item> items;
  for (auto next = point.count - base.count; next < removals.size(); ++next) {
    items.insert(items.end(), removals[next].items.begin(), removals[next].items.end());
  }
  return items;
}

bool History::has_had_epoch(std::uint64_t id) const {
  return id == epoch.id || std::ranges::count(seen, disk::Mark{0, id}) != 0;
}

/// A position is taken only along with removals, since one that comes without them may be ahead of
/// what the other nodes have applied. A position that is too old only has markers applied again.
bool History::merge(const History& other, std::uint64_t id) {
  const disk::Mark before = store_position;
  if (!merge_removals(other, id)) return false;
  const disk::Mark& offered = other.store_position;
  const bool is_further =
      offered.count > before.count && (before.count == 0 || offered.id == before.id);
  store_position = is_further ? offered : before;
  return true;
}

bool History::merge_removals(const History& other, std::uint64_t id) {
  lengthen_log(other);
  if (includes(other)) return false;
  if (other.includes(*this)) {
    follow(other);
    return true;
  }
  // Each side may hold blocks that the other has removed or reset. The history that is further
  // along is continued, since the epoch and the mark on a disk can only rise.
  History behind = other;
  if (std::pair(epoch.counter, mark().count) < std::pair(other.epoch.counter, other.mark().count)) {
    std::swap(*this, behind);
  }
  std::optional<std::vector<Item>> missed = behind.missed_by(*this);
  const std::uint64_t count = mark().count;
  if (!missed && epoch == behind.epoch) {
    // A history from a disk has a mark but no log. That history is then the one to continue, and
    // empty removals raise its mark.
    missed = missed_by(behind);
    if (missed) std::swap(*this, behind);
  }
  note_all(behind);
  if (missed) {
    for (std::size_t added = 0; mark().count < count && added < max_removals; ++added) {
      remove({id, {}});
    }
  }
  if (missed && mark().count >= count) {
    remove({id, *std::move(missed)});
  } else {
    begin_epoch(id);
  }
  return true;
}

History::Catchup History::follow(const History& leaders) {
  Catchup catchup;
  store_position = leaders.store_position;
  catchup.resets = epoch != leaders.epoch;
  catchup.purges = !catchup.resets && !leaders.log_contains(mark());
  if (catchup.resets || catchup.purges) {
    const History before = std::exchange(*this, leaders);
    note_all(before);
    return catchup;
  }
  for (auto next = mark().count - leaders.base.count; next < leaders.removals.size(); ++next) {
    const Removal& missed = leaders.removals[next];
    catchup.removed.insert(catchup.removed.end(), missed.items.begin(), missed.items.end());
    remove(missed);
  }
  for (const disk::Mark& point : leaders.seen) note(point);
  return catchup;
}

}  // namespace kvactor::core::cluster
