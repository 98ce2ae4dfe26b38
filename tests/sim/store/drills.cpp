// Sequences that a storm seldom comes upon, and what must hold once the faults have stopped.

#include <algorithm>

#include "tests/sim/store/simulation.hpp"

namespace kvactor::sim::store {
namespace {

/// The longest timeout of a call, then the time for a late marker, and then for applying that.
constexpr Duration time_to_heal = 10s + time_to_settle + Ledger::time_to_apply;
constexpr std::size_t most_markers = 100;
/// Heartbeats, elections and listings need about a third of this.
constexpr std::uint64_t most_idle_moves_per_node_second = 150;

bool are_all_ok(const Call& call) {
  return call.code == Code::ok &&
         std::ranges::count(call.codes, Code::ok) == std::ssize(call.codes);
}

}  // namespace

std::vector<Key> Simulation::new_keys() {
  return test::chain(++last_drill_, 1 + dice_.below(3));
}

void Simulation::require_ok(const Call& call) const {
  story_.require(are_all_ok(call), heals, "call {} is not ok, with no fault in its way",
                 call.number);
}

void Simulation::start_fresh_site(bool is_alone) {
  Site& site = sites_.add(is_alone);
  ledger_.bind_starting(site);
  for (Machine& machine : site.machines) sites_.start(machine);
  for (const Key& key : ledger_.flushed_keys()) {
    for (const OperationKind kind : {OperationKind::match, OperationKind::load}) {
      const Call& call = calls_.finish({kind, &sites_.any_caller(site), {key}});
      story_.require(are_all_ok(call), heals, "call {} of a fresh site misses a flushed block",
                     call.number);
    }
    story_.count(key.high == 0 ? "store: fresh site hits a block of the storm"
                               : "store: fresh site hits a block of a drill");
  }
}

/// A site sleeps through a removal, and is asked for those blocks before it can list again.
void Simulation::drill_old_listing() {
  const std::vector<Site*> sites = sites_.running();
  if (Sites::uploader_of(*sites.front()) == nullptr) return;
  story_.count("store: drill of an old listing");
  Machine& remover = *Sites::uploader_of(*sites.front());
  Site& sleeper = *sites.back();
  const std::vector<Key> keys = new_keys();
  calls_.finish({OperationKind::save, &remover, keys});
  calls_.finish({OperationKind::flush, &remover});
  pass(Ledger::time_to_apply);
  require_ok(calls_.finish({OperationKind::match, &sites_.any_caller(sleeper), keys}));
  sleeper.upsets.change(1, story_.now());
  for (Machine& machine : sleeper.machines) machine.node->is_frozen = true;
  calls_.finish({OperationKind::remove, &remover, keys});
  pass(Ledger::time_to_stop_reading);
  for (Machine& machine : sleeper.machines) {
    machine.node->is_frozen = false;
    machine.node->frozen_actor = "store_io";
  }
  for (int round = 0; round < 4; ++round) {
    const Call& match =
        calls_.finish({OperationKind::match, &sites_.any_caller(sleeper), keys, 1s});
    story_.require(std::ranges::count(match.codes, Code::ok) == 0, right_bytes,
                   "call {} goes by a listing that is too old", match.number);
    pass(1s);
  }
  calls_.start({OperationKind::load, &sites_.any_caller(sleeper), keys});
  move(dice_.below(100));
  for (Machine& machine : sleeper.machines) machine.node->frozen_actor.clear();
  sleeper.upsets.change(-1, story_.now());
}

/// A site gets its store back, and still has uploads of blocks that were removed meanwhile.
void Simulation::drill_late_upload() {
  story_.count("store: drill of a late upload");
  Site& remover = *sites_.running().front();
  Site& saver = *sites_.running().back();
  const std::vector<Key> keys = new_keys();
  saver.outages.change(1, story_.now());
  for (Machine& machine : saver.machines) machine.has_lost_store = true;
  pass(Ledger::time_to_apply);
  require_ok(calls_.finish({OperationKind::save, &sites_.any_caller(saver), keys}));
  calls_.finish({OperationKind::remove, &sites_.any_caller(remover), keys});
  for (Machine& machine : saver.machines) machine.has_lost_store = false;
  saver.outages.change(-1, story_.now());
  pass(2 * Ledger::time_to_apply);
  calls_.finish({OperationKind::load, &sites_.any_caller(remover), keys});
}

/// No node may apply the marker to what is saved afterwards, or take the store to have that.
void Simulation::drill_save_after_removal(Site& site) {
  Machine& machine = sites_.any_caller(site);
  const std::vector<Key> keys = new_keys();
  require_ok(calls_.finish({OperationKind::save, &machine, keys}));
  if (dice_.one_in(2)) require_ok(calls_.finish({OperationKind::flush, &machine}));
  pass(dice_.pick({0s, 3s}));
  const bool is_reset = dice_.one_in(6);
  const auto remove = [&]() -> const Call& {
    return calls_.finish({is_reset ? OperationKind::reset : OperationKind::remove,
                          &sites_.any_caller(site), is_reset ? std::vector<Key>() : keys});
  };
  if (const Call& first = remove(); first.code != Code::ok) {
    story_.require(site.upsets.changes != 0, heals, "call {} is not ok, in a site without upsets",
                   first.number);
    // Removals wait so long for a node that has fallen silent.
    pass(30 * test::peer_timeout);
    const Call& second = remove();
    story_.require(second.code == Code::ok, heals, "call {} is still not ok", second.number);
  }
  require_ok(calls_.finish({OperationKind::save, &machine, keys}));
  require_ok(calls_.finish({OperationKind::flush, &machine}));
  pass(Ledger::time_to_apply);
  ledger_.look_at(sites_.running());
  require_ok(calls_.finish({OperationKind::load, &sites_.any_caller(site), keys}));
  if (!site.uploads_for(machine)) return;
  require_ok(calls_.finish({OperationKind::load, &sites_.any_caller(sites_.any_site()), keys}));
  story_.count("store: block saved after its removal hits");
}

void Simulation::recover() {
  story_.tell("the faults stop");
  faults_.end_all();
  const auto has_settled = [this] {
    const std::vector<Site*> sites = sites_.running();
    ledger_.look_at(sites);
    return std::ranges::all_of(sites, &Site::is_settled) && calls_.pending().empty() &&
           ledger_.is_every_removal_applied(sites);
  };
  story_.require(pass_until(time_to_heal, has_settled), heals,
                 "the nodes of a site have not all joined one leader");
  for (Site* site : sites_.running()) {
    for (std::uint64_t low = 0; low < first_key_ + key_span_; low += 4) {
      std::vector<Key> keys(4);
      for (std::uint64_t i = 0; i < keys.size(); ++i) keys[i] = {0, low + i};
      calls_.finish({OperationKind::load, &sites_.any_caller(*site), keys});
    }
  }
  for (Site* site : sites_.running()) drill_save_after_removal(*site);
  check_quiet();
  // The next listing corrects what several writers have added at once.
  if (sites_.store_bytes) pass(Ledger::time_to_apply);
  check_store();

  // It also loads what it must not find.
  start_fresh_site(dice_.one_in(3));
  Site& fresh = *sites_.running().back();
  for (std::uint64_t low = 0; low < first_key_ + key_span_; low += 2) {
    calls_.finish({OperationKind::load, &sites_.any_caller(fresh), {{0, low}, {0, low + 1}}});
  }
}

void Simulation::check_quiet() {
  std::uint64_t nodes = 0;
  for (Site* site : sites_.running()) {
    for (const Machine& machine : site->machines) {
      ++nodes;
      test::Node& node = *machine.node;
      const auto is_quiet = [&] {
        const Statistics::Store seen = node.statistics().store;
        return node.leaks().empty() && seen.is_usable == machine.has_store() &&
               seen.uploads_waiting == 0;
      };
      // Loans and branches expire in this time.
      const bool has_calmed = pass_until(4 * test::peer_timeout, is_quiet);
      story_.require(has_calmed, bounded, "{} cannot use the store, or has uploads or leaks: {}",
                     machine.name, node.leaks());
    }
  }
  const std::uint64_t before = moves_;
  pass(1s);
  story_.require(moves_ - before <= most_idle_moves_per_node_second * nodes, good_guest,
                 "the idle nodes made {} moves in a second", moves_ - before);
}

void Simulation::check_store() {
  const test::SimBucket& bucket = *sites_.bucket;
  std::uint64_t size_bytes = 0;
  std::size_t markers = 0;
  for (const auto& [name, bytes] : bucket.objects) {
    if (foreign_.contains(name) || name.ends_with("in-use")) continue;
    size_bytes += bytes.size();
    markers += name.ends_with(".blocks") ? 0 : 1;
  }
  story_.require(size_bytes <= sites_.store_bytes.value_or(UINT64_MAX), bounded,
                 "the store has outgrown store.size, with {} bytes", size_bytes);
  story_.require(markers <= most_markers, bounded, "the store has {} markers", markers);
  story_.require(std::ranges::includes(bucket.objects, foreign_), good_guest,
                 "an object that is not kvactor's has changed");
}

}  // namespace kvactor::sim::store
