#include "core/cluster/holders.hpp"

#include <algorithm>

#include "core/model/limits.hpp"

namespace kvactor::core::cluster {
namespace {

std::uint32_t group_at(KeyTable<std::uint32_t>& table, const Key& key) {
  const std::uint32_t* found = table.find(key);
  return found == nullptr ? KeyTable<std::uint32_t>::vacant : *found;
}

}  // namespace

Holders::Holder Holders::add_holder() {
  live_.insert(++last_holder_);
  return last_holder_;
}

void Holders::retire(Holder holder) {
  live_.erase(holder);
  sweeps_again_ = sweep_.has_value();
  if (!sweep_) sweep_.emplace();
}

Holders::List Holders::live_holders(GroupId id) const {
  List holders;
  if (id == nobody || groups_[id].members.second != 0) return holders;
  for (const Holder holder : groups_[id].members.first) {
    if (live_.contains(holder)) holders.push_back(holder);
  }
  return holders;
}

Code Holders::state(GroupId id, Time now) const {
  if (id == nobody) return Code::miss;
  const auto& [holders, write] = groups_[id].members;
  if (std::ranges::none_of(holders, [this](Holder each) { return live_.contains(each); })) {
    return Code::miss;
  }
  if (write == 0) return Code::ok;
  return now < groups_[id].expiry ? Code::being_written : Code::miss;
}

Holders::GroupId Holders::intern(Members members) {
  if (members.first.empty()) return nobody;
  if (const auto found = ids_.find(members); found != ids_.end()) return found->second;
  if (unused_.empty()) {
    unused_.push_back(static_cast<GroupId>(groups_.size()));
    groups_.emplace_back();
  }
  const GroupId id = unused_.back();
  unused_.pop_back();
  ids_.emplace(members, id);
  groups_[id].members = std::move(members);
  return id;
}

bool Holders::assign(Table& table, const Key& key, GroupId id) {
  GroupId before = nobody;
  if (id == nobody) {
    before = group_at(table, key);
    table.erase(key);
  } else if (const auto [entry, is_new] = table.insert(key, id); entry == nullptr) {
    return false;
  } else {
    if (!is_new) before = std::exchange(*entry, id);
    ++groups_[id].uses;
  }
  if (before != nobody && --groups_[before].uses == 0) {
    ids_.erase(groups_[before].members);
    unused_.push_back(before);
  }
  return true;
}

void Holders::apply(Holder holder, std::span<const Change> changes) {
  // A run of changes mostly leads from the same group to the same group.
  std::optional<std::pair<GroupId, bool>> last;
  GroupId next = nobody;
  visit_prefetched(by_part_, changes, [&](std::size_t i, Table& table, const Key& key) {
    const std::pair step{group_at(table, key), changes[i].is_held != 0};
    const auto [from, is_held] = step;
    if (!is_held && (from == nobody || groups_[from].members.second != 0)) return;
    if (step != last) {
      List holders = live_holders(from);
      auto* const place = std::ranges::lower_bound(holders, holder);
      const bool is_listed = place != holders.end() && *place == holder;
      if (is_held && !is_listed) holders.insert(place, holder);
      if (!is_held && is_listed) holders.erase(place);
      next = intern({std::move(holders), 0});
      last = step;
    }
    assign(table, key, next);
  });
}

void Holders::look_up(std::span<const Item> items, Time now, Visit visit) {
  GroupId last = nobody;
  Code code = Code::miss;
  List holders;
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table, const Key& key) {
    if (const GroupId id = group_at(table, key); id != std::exchange(last, id)) {
      code = state(id, now);
      holders = live_holders(id);
    }
    return visit(i, code, holders);
  });
}

std::vector<Code> Holders::reserve(Holder holder, WriteId write, std::span<const Item> items,
                                   Time now, Time expiry) {
  std::vector<Code> codes(items.size(), Code::ok);
  GroupId own = nobody;
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table, const Key& key) {
    if (const Code found = state(group_at(table, key), now); found != Code::miss) {
      codes[i] = found == Code::ok ? Code::already_stored : found;
      return;
    }
    if (own == nobody) {
      own = intern({{holder}, write});
      groups_[own].expiry = expiry;
    }
    if (!assign(table, key, own)) codes[i] = Code::out_of_resources;
  });
  return codes;
}

void Holders::release(Holder holder, WriteId write, std::span<const Item> items) {
  const auto found = ids_.find(Members{{holder}, write});
  if (write == 0 || found == ids_.end()) return;
  visit_prefetched(
      by_part_, items,
      [&, own = found->second](std::size_t /*i*/, Table& table, const Key& key) {
        if (group_at(table, key) == own) assign(table, key, nobody);
      },
      Intent::erase);
}

std::vector<Code> Holders::remove(std::span<const Item> items, Time now) {
  std::vector<Code> codes(items.size(), Code::ok);
  visit_prefetched(by_part_, items, [&](std::size_t i, Table& table, const Key& key) {
    const Code found = state(group_at(table, key), now);
    if (found == Code::miss) codes[i] = Code::miss;
    if (found == Code::being_written) assign(table, key, nobody);
  });
  return codes;
}

void Holders::sweep() {
  if (!sweep_) return;
  GroupId last = nobody;
  GroupId next = nobody;
  const bool has_more =
      scan(by_part_, *sweep_, batch_items / 2, [&](std::uint32_t part, const Key& key, GroupId id) {
        if (id != std::exchange(last, id)) {
          const auto& [holders, write] = groups_[id].members;
          const bool stays = write != 0 && live_.contains(holders.front());
          next = stays ? id : intern({live_holders(id), 0});
        }
        if (next != id) assign(by_part_[part], key, next);
      });
  if (has_more) return;
  sweep_.reset();
  if (std::exchange(sweeps_again_, false)) sweep_.emplace();
}

void Holders::clear() {
  for (Table& table : by_part_) table = Table();
  groups_ = {};
  unused_ = {};
  ids_ = {};
  sweep_.reset();
}

std::size_t Holders::entries() const {
  std::size_t total = 0;
  for (const Table& table : by_part_) total += table.size();
  return total;
}

}  // namespace kvactor::core::cluster
