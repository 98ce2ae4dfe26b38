#include "core/store/index.hpp"

#include <algorithm>
#include <tuple>

namespace kvactor::core::store {
namespace {

constexpr std::uint64_t entry_of(std::uint32_t handle, std::uint32_t record) {
  return std::uint64_t{handle} << 32U | record;
}

/// Clocks may be wrong, so an object that follows more markers wins whatever its time.
bool is_written_later(const ObjectName& one, const ObjectName& other) {
  return std::tie(one.position.count, one) > std::tie(other.position.count, other);
}

}  // namespace

std::size_t Index::size() const {
  std::size_t count = 0;
  for (const auto& table : by_part_) count += table.size();
  return count;
}

Location Index::location_of(std::uint64_t entry) const {
  return {objects_.at(static_cast<Handle>(entry >> 32U)), static_cast<std::uint32_t>(entry)};
}

std::optional<Location> Index::find(const Item& item) {
  const std::uint64_t* entry = by_part_[item.part].find(item.key);
  return entry == nullptr ? std::nullopt : std::optional(location_of(*entry));
}

bool Index::has_room_for(const ObjectName& name) const {
  return records_ + max_object_parts <= max_records || handles_.begin()->first < name;
}

void Index::add(const ObjectPointer& object, const RemovalLog& log) {
  if (!handles_.emplace(object->name, last_handle_ + 1).second) return;
  const Handle handle = ++last_handle_;
  objects_[handle] = object;
  records_ += object->parts.size();
  for (std::uint32_t record = 0; record < object->parts.size(); ++record) {
    const StoredPart& part = object->parts[record];
    if (log.has_removed({part.key, part.part}, object->name.position)) continue;
    const auto [entry, is_first] = by_part_[part.part].insert(part.key, entry_of(handle, record));
    if (entry != nullptr && !is_first &&
        is_written_later(object->name, location_of(*entry).object->name)) {
      *entry = entry_of(handle, record);
    }
  }
  while (records_ > max_records) erase(ObjectName(handles_.begin()->first));
}

void Index::follow(const RemovalLog& log, Position since) {
  if (log.floor() > since.count) {
    std::vector<ObjectName> dead;
    for (const auto& [name, handle] : handles_) {
      if (name.position.count < log.floor()) dead.push_back(name);
    }
    // After a reset, this spares a lookup for each part.
    if (dead.size() == handles_.size()) *this = Index(by_part_.size());
    for (const ObjectName& name : dead) erase(name);
  }
  const std::deque<Removal>& removals = log.removals();
  for (auto next = std::ranges::upper_bound(removals, since.count, {}, &Removal::number);
       next != removals.end(); ++next) {
    for (const Item& item : *next->items) {
      const auto found = item.part < by_part_.size() ? find(item) : std::nullopt;
      if (found && found->object->name.position.count < next->number) erase(*found);
    }
  }
}

void Index::erase(const ObjectName& name) {
  const auto named = handles_.extract(name);
  if (!named) return;
  const ObjectPointer object = objects_.extract(named.mapped()).mapped();
  records_ -= object->parts.size();
  for (std::uint32_t record = 0; record < object->parts.size(); ++record) {
    const StoredPart& part = object->parts[record];
    const std::uint64_t* entry = by_part_[part.part].find(part.key);
    if (entry != nullptr && *entry == entry_of(named.mapped(), record)) {
      by_part_[part.part].erase(part.key);
    }
  }
}

void Index::erase(const Location& location) {
  const StoredPart& part = location.part();
  if (find({part.key, part.part}) == location) by_part_[part.part].erase(part.key);
}

}  // namespace kvactor::core::store
