#include "core/store/removal_log.hpp"

#include <algorithm>

#include "core/disk/fields.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core::store {

std::string Marker::encode() const {
  std::string bytes;
  disk::put(bytes, {identity.high, identity.low, position.count, position.id, floor, writer});
  for (const Removal& removal : removals) {
    disk::put(bytes, {removal.number, removal.items->size()});
    for (const Item& item : *removal.items) {
      disk::put(bytes, {item.key.high, item.key.low, item.part});
    }
  }
  return disk::sealed(std::move(bytes));
}

std::optional<Marker> Marker::decode(std::string_view bytes, const MarkerName& name) {
  disk::FieldReader fields(bytes);
  // The items of a braced list are evaluated in order.
  Marker marker{
      {fields.word(), fields.word()}, {fields.word(), fields.word()}, fields.word(), fields.word()};
  for (std::uint64_t last = marker.floor; fields.has_more();) {
    const std::uint64_t number = fields.word();
    const std::uint64_t count = fields.word();
    if (number <= std::exchange(last, number) || number > name.number || count > batch_items) {
      return std::nullopt;
    }
    std::vector<Item> items(count);
    for (Item& item : items) {
      item.key = {fields.word(), fields.word()};
      item.part = static_cast<std::uint32_t>(std::min<std::uint64_t>(fields.word(), max_parts));
    }
    marker.removals.push_back({number, std::make_shared<std::vector<Item>>(std::move(items))});
  }
  const bool is_sound = fields.is_sound() && marker.identity == name.identity &&
                        marker.position.count == name.number && marker.position.id != 0 &&
                        marker.floor <= name.number;
  return is_sound ? std::optional(std::move(marker)) : std::nullopt;
}

RemovalLog::Standing RemovalLog::standing_of(Position position) const {
  if (!reaches(position)) return Standing::unknown;
  return position.count < floor_ ? Standing::dead : Standing::live;
}

bool RemovalLog::has_removed(const PartKey& part, Position since) const {
  const auto found = last_removal_.find(part);
  return found != last_removal_.end() && found->second > since.count;
}

RemovalLog::Step RemovalLog::step_from(Position from, std::size_t parts) const {
  const std::uint64_t applied = count_at(from);
  if (applied >= end_.count) return {from};
  if (applied < floor_) return {{floor_, end_.id}, true};

  Step step{end_};
  for (auto next = std::ranges::upper_bound(removals_, applied, {}, &Removal::number);
       next != removals_.end(); ++next) {
    if (step.items.size() + next->items->size() > batch_items) {
      step.to.count = next->number - 1;
      break;
    }
    for (const Item& item : *next->items) {
      if (item.part >= parts) continue;
      step.items.push_back({item.key, item.part, static_cast<std::uint32_t>(step.items.size())});
    }
  }
  return step;
}

void RemovalLog::add(const Marker& marker) {
  raise_floor(marker.floor);
  for (const Removal& removal : marker.removals) {
    if (removal.number <= std::max(end_.count, floor_)) continue;
    for (const Item& item : *removal.items) last_removal_[PartKey(item)] = removal.number;
    removed_items_ += removal.items->size();
    removals_.push_back(removal);
    while (removed_items_ > max_removed_items) raise_floor(removals_.front().number);
  }
  end_ = marker.position;
}

void RemovalLog::skip_to(Position position) {
  raise_floor(position.count);
  end_ = position;
}

void RemovalLog::raise_floor(std::uint64_t floor) {
  floor_ = std::max(floor_, floor);
  for (; !removals_.empty() && removals_.front().number <= floor_; removals_.pop_front()) {
    const Removal& oldest = removals_.front();
    removed_items_ -= oldest.items->size();
    for (const Item& item : *oldest.items) {
      const auto found = last_removal_.find(PartKey(item));
      if (found != last_removal_.end() && found->second == oldest.number) {
        last_removal_.erase(found);
      }
    }
  }
}

Marker RemovalLog::summary(const Key& identity, std::uint64_t number) const {
  const auto after = std::ranges::upper_bound(removals_, number, {}, &Removal::number);
  return {identity, {number, end_.id}, std::min(floor_, number), 0, {removals_.begin(), after}};
}

}  // namespace kvactor::core::store
