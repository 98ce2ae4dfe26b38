#include "core/cluster/history.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core::cluster {
namespace {

/// One removal for all of a log's, so that it pushes nobody's mark out of another log.
History::Removal condensed(const std::deque<History::Removal>& removals, std::uint64_t id) {
  History::Removal all{id, {}};
  for (const History::Removal& removal : removals) {
    for (const Item& item : removal.items) {
      all.items.push_back({item.key, item.part, static_cast<std::uint32_t>(all.items.size())});
    }
  }
  return all;
}

}  // namespace

disk::Mark History::mark() const {
  return removals.empty() ? base : disk::Mark{base.count + removals.size(), removals.back().id};
}

History History::last_step() const {
  const std::size_t before = removals.size() - 1;
  const disk::Mark from{base.count + before, before == 0 ? base.id : removals[before - 1].id};
  return {epoch, {}, from, {removals.back()}};
}

void History::raise(std::uint64_t id) {
  ancestors.push_back(epoch.id);
  while (ancestors.size() > max_ancestors) ancestors.erase(ancestors.begin());
  epoch = {epoch.counter + 1, id};
  base = {};
  removals.clear();
}

void History::remove(Removal removal) {
  removals.push_back(std::move(removal));
  std::size_t items = 0;
  for (const Removal& each : removals) items += each.items.size();
  while (removals.size() > max_removals || (items > max_removed_items && removals.size() > 1)) {
    items -= removals.front().items.size();
    base = {base.count + 1, removals.front().id};
    removals.pop_front();
  }
}

bool History::descends_from(const disk::Epoch& other) const {
  return other.counter < epoch.counter &&
         (other.counter == 0 || std::ranges::count(ancestors, other.id) != 0);
}

bool History::passes(const disk::Mark& other) const {
  if (other.count <= base.count) return other == base;
  return other.count <= mark().count && removals[other.count - base.count - 1].id == other.id;
}

bool History::meet(const History& other, std::uint64_t id) {
  // A leader that started with nothing may have removed blocks before it met their holders.
  const auto adopt = [&] {
    Removal own = condensed(removals, id);
    *this = other;
    if (!own.items.empty()) remove(std::move(own));
    return true;
  };
  if (epoch == other.epoch) {
    if (passes(other.mark()) || other.mark().count < base.count) return false;
    if (other.passes(mark())) {
      follow(other);
      return true;
    }
    if (mark().count < other.base.count) return adopt();
  } else if (descends_from(other.epoch)) {
    return false;
  } else if (other.descends_from(epoch)) {
    return adopt();
  }
  // Each side may hold what the other has removed or reset.
  ancestors.push_back(other.epoch.id);
  epoch.counter = std::max(epoch.counter, other.epoch.counter);
  raise(id);
  return true;
}

History::Catchup History::follow(const History& leaders) {
  Catchup catchup;
  if (epoch != leaders.epoch) {
    catchup.resets = true;
    *this = leaders;
  } else if (!leaders.passes(mark())) {
    catchup.purges = true;
    base = leaders.base;
    removals = leaders.removals;
  } else {
    for (auto next = mark().count - leaders.base.count; next < leaders.removals.size(); ++next) {
      const Removal& missed = leaders.removals[next];
      catchup.removed.insert(catchup.removed.end(), missed.items.begin(), missed.items.end());
      remove(missed);
    }
  }
  if (ancestors.empty()) ancestors = leaders.ancestors;
  return catchup;
}

}  // namespace kvactor::core::cluster
