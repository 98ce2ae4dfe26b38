#include "tests/sim/store/ledger.hpp"

#include <cstring>

namespace kvactor::sim::store {

void Ledger::fill(std::span<std::byte> bytes, const Key& key, std::size_t part, std::size_t call) {
  test::fill(bytes, {key.high * 2 + part, key.low}, call);
  std::memcpy(bytes.data(), &call, sizeof call);
}

void Ledger::begin(const Call& call) {
  const Site& site = call.site();
  if (call.kind == OperationKind::remove || call.kind == OperationKind::reset) {
    removals_.push_back({&call});
  } else if (call.kind == OperationKind::load || call.kind == OperationKind::prefetch) {
    for (const Key& key : call.keys) first_wanted_.try_emplace({&site, key}, call.begun_at);
  } else if (call.kind == OperationKind::save) {
    Saved& saved =
        saves_[call.number] = {&call, {call.keys.begin(), call.keys.end()}, removals_.size()};
    for (const Removal& removal : removals_) {
      if (removal.is_applied_by(&site)) continue;
      std::erase_if(saved.clear_keys, [&](const Key& key) { return removal.call->names(key); });
    }
  }
}

void Ledger::end(const Call& call) {
  if (call.code != Code::ok) return;
  if (call.kind == OperationKind::remove || call.kind == OperationKind::reset) end_removal(call);
  if (call.kind == OperationKind::flush) end_flush(call);
}

/// A node without a disk that was out of touch may load its own copies until it has rejoined.
void Ledger::end_removal(const Call& call) {
  Removal& removal = *std::ranges::find(removals_, &call, &Removal::call);
  removal.over_at = call.ended_at;
  removal.is_certain = true;
  const bool has_disk_under_each_pool = std::ranges::all_of(
      call.site().machines,
      [](const Machine& each) { return each.options.pool_bytes == 0 || each.disk; });
  if (call.has_stayed_steady() || has_disk_under_each_pool) {
    bind(removal, call.site(), call.has_stayed_steady());
  }
}

void Ledger::end_flush(const Call& flush) {
  for (auto& [number, saved] : saves_) {
    const Call& save = *saved.call;
    if (save.node == flush.node && save.code && save.ended < flush.begun &&
        save.has_stayed_steady() && save.site().uploads_for(*save.machine) &&
        save.drops_before == save.site().dropped_uploads()) {
      saved.is_flushed = true;
    }
  }
}

void Ledger::bind(Removal& removal, const Site& site, bool has_applied) {
  if (removal.is_certain) removal.binds.try_emplace(&site, now());
  if (has_applied) removal.applied[&site] = site.upsets.changes;
}

void Ledger::look_at(std::span<Site* const> sites) {
  for (const Site* site : sites) {
    if (!site->is_settled()) continue;
    for (Removal& removal : removals_) {
      const Call& call = *removal.call;
      // A node writes the marker of an incomplete removal when the store is back.
      if (!removal.over_at && call.code && call.ended_at + time_to_settle <= story_.now() &&
          (&call.site() == site || call.site().is_retired)) {
        removal.over_at = story_.now();
        removal.is_certain = call.code == Code::incomplete && call.has_stayed_steady();
        story_.count("store: marker written late", removal.is_certain ? 1 : 0);
      }
      if (removal.over_at && *removal.over_at + time_to_apply <= story_.now()) {
        bind(removal, *site, true);
      }
    }
  }
}

bool Ledger::is_every_removal_applied(std::span<Site* const> sites) const {
  return std::ranges::all_of(removals_, [&](const Removal& removal) {
    return std::ranges::all_of(sites, std::bind_front(&Removal::is_applied_by, &removal));
  });
}

void Ledger::bind_starting(const Site& site) {
  for (Removal& removal : removals_) bind(removal, site, false);
}

/// Null if the load may give what that save wrote.
const char* Ledger::why_bound(const Removal& removal, const Call& load, const Call& save,
                              const Key& key) const {
  const Call& call = *removal.call;
  // A save that has failed may still take effect.
  if (save.code != Code::ok || save.ended > call.begun || !removal.is_certain) return nullptr;
  if (call.begun_at <= forgiven_until_) return nullptr;
  if (load.node == call.node && call.code == Code::ok && call.ended < load.begun) {
    return "on the same node";
  }
  const auto binds = removal.binds.find(&load.site());
  if (binds != removal.binds.end() && binds->second < load.begun) {
    return &call.site() == &load.site() ? "in the same site" : "in another site, in good time";
  }
  const bool is_late =
      *removal.over_at + time_to_stop_reading <= first_wanted_.at({&load.site(), key});
  return is_late && &save.site() != &load.site() ? "from the store, long before" : nullptr;
}

void Ledger::check(const Call& load, const Key& key, std::size_t part,
                   std::span<const std::byte> bytes) const {
  std::size_t number = 0;
  std::memcpy(&number, bytes.data(), sizeof number);
  std::vector<std::byte> expected(bytes.size());
  fill(expected, key, part, number);
  story_.require(saves_.contains(number) && test::same_bytes(bytes, expected), right_bytes,
                 "call {} has loaded what nobody saved as part {} of key {}.{}", load.number, part,
                 key.high, key.low);
  const Call& save = *saves_.at(number).call;
  if (&save.site() != &load.site()) story_.count("store: bytes from another site");
  for (const Removal& removal : removals_) {
    if (!removal.call->names(key) || removal.call->part.value_or(part) != part) continue;
    const char* const why = why_bound(removal, load, save, key);
    story_.require(why == nullptr, right_bytes,
                   "call {} has loaded part {} of key {}.{} from call {}, which call {} has "
                   "removed {}",
                   load.number, part, key.high, key.low, number, removal.call->number,
                   why == nullptr ? "" : why);
  }
}

std::set<Key> Ledger::flushed_keys() const {
  std::set<Key> keys;
  for (const auto& [number, saved] : saves_) {
    const Call& save = *saved.call;
    for (std::size_t block = 0; saved.is_flushed && block < save.codes.size(); ++block) {
      const Key& key = save.keys[block];
      const bool is_struck =
          std::ranges::any_of(std::span(removals_).subspan(saved.removals_before),
                              [&](const Removal& later) { return later.call->names(key); });
      if (save.codes[block] == Code::ok && saved.clear_keys.contains(key) && !is_struck &&
          (!spoiled_ || key.high > *spoiled_)) {
        story_.tell("key {}.{} of call {} is flushed", key.high, key.low, number);
        keys.insert(key);
      }
    }
  }
  return keys;
}

}  // namespace kvactor::sim::store
