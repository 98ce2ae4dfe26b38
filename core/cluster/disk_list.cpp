#include "core/cluster/disk_list.hpp"

#include <algorithm>
#include <tuple>

#include <fmt/ranges.h>

#include "core/model/refusal.hpp"

namespace kvactor::core::cluster {
namespace {

bool is_away(std::uint64_t id, const DiskList::Entry& entry, std::span<const Disk> present) {
  return !entry.is_forgotten && std::ranges::find(present, id, &Disk::id) == present.end();
}

/// Between equal versions, the entry that has not forgotten the disk wins, as the safe choice.
auto precedence_of(const DiskList::Entry& entry) {
  return std::tuple<std::uint64_t, bool, const std::string&>(entry.version, !entry.is_forgotten,
                                                             entry.place);
}

}  // namespace

bool DiskList::merge(const DiskList& other) {
  const DiskList before = *this;
  for (const auto& [id, entry] : other.entries) {
    Entry& own = entries.try_emplace(id, entry).first->second;
    if (precedence_of(own) < precedence_of(entry)) own = entry;
  }
  trim();
  return *this != before;
}

bool DiskList::admit(std::span<const Disk> present) {
  bool has_changed = false;
  for (const Disk& disk : present) {
    // A folder that was copied has the id of its original.
    if (&*std::ranges::find(present, disk.id, &Disk::id) != &disk) continue;
    Entry& entry = entries[disk.id];
    if (entry.version == 0 || entry.is_forgotten) forget_away(disk.place, present);
    if (entry.version != 0 && !entry.is_forgotten && entry.place == disk.place) continue;
    entry = {disk.place, entry.version + 1, false};
    has_changed = true;
  }
  return has_changed;
}

Status DiskList::forget(const std::string& place, std::span<const Disk> present) {
  if (forget_away(place, present)) return {};
  const std::vector<std::string> places = away(present);
  if (places.empty()) return {Code::invalid_argument, "no disk is away"};
  return refuse(Code::invalid_argument, "no disk that is away is at {}. These are away: {}", place,
                fmt::join(places, ", "));
}

std::vector<std::string> DiskList::away(std::span<const Disk> present) const {
  std::vector<std::string> places;
  for (const auto& [id, entry] : entries) {
    if (is_away(id, entry, present)) places.push_back(entry.place);
  }
  return places;
}

bool DiskList::forget_away(const std::string& place, std::span<const Disk> present) {
  bool has_found = false;
  for (auto& [id, entry] : entries) {
    if (entry.place != place || !is_away(id, entry, present)) continue;
    ++entry.version;
    entry.is_forgotten = has_found = true;
  }
  return has_found;
}

/// Drops the forgotten disks with the highest ids, so that every copy drops the same ones.
void DiskList::trim() {
  std::size_t forgotten = 0;
  std::erase_if(entries, [&](const auto& each) {
    return each.second.is_forgotten && ++forgotten > max_forgotten;
  });
}

}  // namespace kvactor::core::cluster
