#include "core/disk/members/debts.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core::disk {

std::uint64_t Debts::fresh_id() {
  return std::max<std::uint64_t>(random_(), 1);
}

bool Debts::is_in_use(std::uint64_t disk) const {
  return std::ranges::find(in_use_, disk, &cluster::Disk::id) != in_use_.end();
}

bool Debts::is_stranger(const std::optional<LabelFile>& own) const {
  return tier_id_ != 0 && (!own || own->tier_id != tier_id_);
}

bool Debts::is_known(const std::string& place) const {
  return std::ranges::any_of(label_.members.entries, [&](const auto& each) {
    return each.second.place == place && !each.second.is_forgotten;
  });
}

std::uint64_t Debts::arrive(const std::string& place, const std::optional<LabelFile>& own,
                            const std::map<Key, Holdings>& holdings) {
  const cluster::DiskList known = label_.members;
  if (own) label_.merge(own->label);
  // A folder that was copied has the id of its original.
  const bool is_new = !own || is_in_use(own->own_id);
  const std::uint64_t disk = is_new ? fresh_id() : own->own_id;
  if (tier_id_ == 0) tier_id_ = own ? own->tier_id : disk;
  if (is_new && !holdings.empty()) inherit_debts(disk, place);
  in_use_.push_back({disk, place});
  label_.members.admit(in_use_);
  ++version_;

  for (const auto& [id, entry] : label_.members.entries) {
    if (known.entries.contains(id)) continue;
    for (const Key& identity : changed_) demand_drop(id, identity);
  }
  std::erase_if(label_.debts, [this](const auto& each) {
    return !label_.members.entries.contains(each.second.disk);
  });
  for (const auto& [identity, held] : holdings) accounts_[disk].held.insert(identity);
  for (const cluster::Disk& each : in_use_) take_over_debts(each.id);
  return disk;
}

/// A folder with blocks and no label may be the disk that was there before, with that file lost.
void Debts::inherit_debts(std::uint64_t disk, const std::string& place) {
  for (const auto& [id, debt] : std::map(label_.debts)) {
    const auto debtor = label_.members.entries.find(debt.disk);
    if (debtor != label_.members.entries.end() && debtor->second.place == place) {
      label_.debts[fresh_id()] = {disk, debt.identity};
    }
  }
}

/// Nothing says what lies behind the debts that other processes have recorded.
void Debts::take_over_debts(std::uint64_t disk) {
  for (const auto& [id, debt] : std::map(label_.debts)) {
    if (debt.disk != disk || !label_.debts.contains(id)) continue;
    if (debt.identity == Label::every_cache) {
      label_.pay(id);
      for (const Key& identity : accounts_[disk].held) demand_drop(disk, identity);
    } else if (const Pending* pending = find(disk, debt.identity);
               !pending || pending->debt != id) {
      demand_drop(disk, debt.identity);
    }
  }
}

void Debts::leave(std::uint64_t disk) {
  std::erase_if(in_use_, [disk](const cluster::Disk& each) { return each.id == disk; });
  for (auto& [identity, pending] : accounts_[disk].caches) record(disk, identity, pending);
}

void Debts::add(const Key& identity, const Catchup& change) {
  changed_.insert(identity);
  for (const auto& [disk, entry] : label_.members.entries) {
    Account& account = accounts_[disk];
    Pending& pending = account.caches[identity];
    std::vector<Item>& removed = pending.catchup.removed;
    pending.catchup.drops_all |=
        change.drops_all || entry.is_forgotten || account.items + change.removed.size() > max_items;
    if (pending.catchup.drops_all) {
      account.items -= std::exchange(removed, {}).size();
    } else {
      removed.insert(removed.end(), change.removed.begin(), change.removed.end());
      account.items += change.removed.size();
    }
    if (is_in_use(disk)) {
      pending.stage = std::min(pending.stage, Stage::applied);
    } else {
      record(disk, identity, pending);
    }
  }
}

void Debts::demand_drop(std::uint64_t disk, const Key& identity) {
  Pending& pending = accounts_[disk].caches[identity];
  pending.catchup.drops_all = true;
  record(disk, identity, pending);
}

/// A debt of another process is replaced by a new one. The disk may have paid the old one already,
/// beside other disks.
void Debts::record(std::uint64_t disk, const Key& identity, Pending& pending) {
  pending.stage = Stage::missed;
  if (label_.debts.contains(pending.debt)) return;
  const auto is_its = [disk](const auto& each) { return each.second.disk == disk; };
  const bool has_too_many =
      !is_in_use(disk) &&
      std::cmp_greater_equal(std::ranges::count_if(label_.debts, is_its), max_debts);
  const Key owed = has_too_many ? Label::every_cache : identity;
  if (pay(disk, owed) != 0) pending.catchup.drops_all = true;
  pending.debt = fresh_id();
  label_.debts[pending.debt] = {disk, owed};
  ++version_;
}

/// Returns how many debts have ended.
std::size_t Debts::pay(std::uint64_t disk, const Key& identity) {
  std::vector<std::uint64_t> ended;
  for (const auto& [id, debt] : label_.debts) {
    if (debt.disk == disk && debt.identity == identity) ended.push_back(id);
  }
  for (const std::uint64_t id : ended) label_.pay(id);
  return ended.size();
}

const Debts::Pending* Debts::find(std::uint64_t disk, const Key& identity) const {
  const auto account = accounts_.find(disk);
  if (account == accounts_.end()) return nullptr;
  const auto found = account->second.caches.find(identity);
  return found == account->second.caches.end() ? nullptr : &found->second;
}

bool Debts::is_behind(std::uint64_t disk, const Key& identity) const {
  const Pending* pending = find(disk, identity);
  return pending != nullptr && pending->stage == Stage::missed;
}

bool Debts::must_drop(std::uint64_t disk, const Key& identity) const {
  return is_behind(disk, identity) && find(disk, identity)->catchup.drops_all;
}

bool Debts::has_debt(std::uint64_t disk, const Key& identity) const {
  const Pending* pending = find(disk, identity);
  return pending != nullptr && pending->debt != 0;
}

Debts::Catchup Debts::catch_up(std::uint64_t disk, const Key& identity) {
  if (!is_behind(disk, identity)) return {};
  Pending& pending = accounts_[disk].caches[identity];
  pending.stage = Stage::applied;
  return pending.catchup;
}

bool Debts::needs_sync(std::uint64_t disk) const {
  const auto account = accounts_.find(disk);
  return account != accounts_.end() &&
         std::ranges::any_of(account->second.caches, [](const auto& each) {
           return each.second.debt != 0 && each.second.stage != Stage::missed;
         });
}

void Debts::syncing(std::uint64_t disk) {
  for (auto& [identity, pending] : accounts_[disk].caches) {
    if (pending.stage == Stage::applied) pending.stage = Stage::syncing;
  }
}

void Debts::synced(std::uint64_t disk) {
  Account& account = accounts_[disk];
  std::erase_if(account.caches, [&](const auto& each) {
    const auto& [identity, pending] = each;
    if (pending.stage != Stage::syncing) return false;
    account.items -= pending.catchup.removed.size();
    if (pending.debt != 0 && pay(disk, identity) != 0) ++version_;
    return true;
  });
}

}  // namespace kvactor::core::disk
