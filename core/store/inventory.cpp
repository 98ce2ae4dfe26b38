#include "core/store/inventory.hpp"

#include <algorithm>
#include <iterator>
#include <ranges>

namespace kvactor::core::store {

Result<ObjectSizes> list_objects(Bucket& bucket, const Limit& limit) {
  const Result<std::vector<Listed>> listed = bucket.list(blocks_folder, limit);
  if (!listed) return listed.status();
  ObjectSizes objects;
  for (const Listed& object : *listed) {
    if (const auto name = ObjectName::parse(object.name)) objects[*name] = object.size_bytes;
  }
  return objects;
}

Inventory::Changes Inventory::end_listing(ObjectSizes listed) {
  for (const ObjectName& name : touched_) {
    listed.erase(name);
    if (const auto known = objects_.find(name); known != objects_.end()) listed.insert(*known);
  }
  Changes changes;
  const auto before = std::views::keys(objects_);
  const auto after = std::views::keys(listed);
  std::ranges::set_difference(after, before, std::back_inserter(changes.added));
  std::ranges::set_difference(before, after, std::back_inserter(changes.gone));
  objects_ = std::move(listed);
  size_bytes_ = 0;
  bool is_limit_given = false;
  for (const auto& [name, size_bytes] : objects_) {
    size_bytes_ += size_bytes;
    const bool is_given = name.size_limit % 2 == 0;
    if (name.size_limit == 0 || (is_limit_given && !is_given)) continue;
    size_limit_ = name.size_limit | 1U;
    is_limit_given = is_given;
  }
  return changes;
}

void Inventory::add(const ObjectName& name, std::uint64_t size_bytes) {
  touched_.insert(name);
  if (objects_.emplace(name, size_bytes).second) size_bytes_ += size_bytes;
}

void Inventory::erase(const ObjectName& name) {
  touched_.insert(name);
  if (const auto erased = objects_.extract(name)) size_bytes_ -= erased.mapped();
}

}  // namespace kvactor::core::store
