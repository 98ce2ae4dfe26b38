// What must hold once the faults have stopped.

#include <algorithm>

#include "tests/sim/simulation.hpp"

namespace kvactor::sim {
namespace {

using enum OperationKind;

/// The longest timeout of a call, and then the time in which a node that is gone is noticed.
constexpr Duration time_to_heal = 8s + test::peer_timeout;
/// Heartbeats and elections need about a third of this.
constexpr std::uint64_t most_idle_moves_per_node_second = 150;

}  // namespace

void Simulation::recover() {
  story_.tell("the faults stop");
  faults_.end_all();
  pass(time_to_heal);
  workload_.drop_sessions();
  story_.require(fleet_.is_whole(), heals, "the nodes have not all joined one leader");
  ledger_.met(fleet_);

  check_blocks_load();
  check_hits_resume();
  check_quiet();
  check_directory();
  check_flushed_blocks_survive();
}

void Simulation::check_quiet() {
  const std::string leaks = fleet_.cluster.leaks();
  story_.require(leaks.empty(), bounded, "these are still out: {}", leaks);
  const std::uint64_t before = moves_;
  pass(1s);
  story_.require(moves_ - before <= most_idle_moves_per_node_second * fleet_.machines.size(),
                 good_guest, "the idle nodes made {} moves in a second", moves_ - before);
}

std::vector<PartState> Simulation::states_on(Machine& machine) {
  // A keeper has not opened the cache, and gets the one that it was offered.
  if (machine.options.is_keeper) machine.node->cache = *machine.node->runtime.open(fleet_.spec);
  const Result<Inspection> found = machine.node->cache.inspect(Workload::all_keys()).wait();
  story_.require(found.ok(), heals, "{} cannot inspect: {}", machine.name, found.message());
  return found->states;
}

/// What the directory names can be loaded. Damage on a disk fails a load once for each holder.
void Simulation::check_blocks_load() {
  const std::vector<Key> keys = Workload::all_keys();
  const std::size_t parts = fleet_.spec.parts.size();
  for (int loads = 0; loads < 12; ++loads) {
    Machine& machine = fleet_.machines[dice_.below(fleet_.machines.size())];
    const std::vector<PartState> states = states_on(machine);
    std::vector<std::size_t> stored;
    for (std::size_t index = 0; index < states.size(); ++index) {
      story_.require(states[index] != PartState::being_written, bounded,
                     "a session still holds key {}", keys[index / parts].low);
      if (states[index] == PartState::stored) stored.push_back(index);
    }
    if (stored.empty()) return;
    const std::size_t index = stored[dice_.below(stored.size())];
    for (auto excuses = faults_.has_left_damage() ? fleet_.machines.size() : 0;; --excuses) {
      const Call& call = workload_.finish(load, machine, {keys[index / parts]}, index % parts);
      pass(1ms);
      if (call.code == Code::ok) break;
      story_.require(excuses != 0, heals, "call {} cannot load what the directory has",
                     call.number);
      story_.count("recovery: damaged block forgotten");
      if (states_on(machine)[index] != PartState::stored) break;
    }
  }
}

void Simulation::check_hits_resume() {
  std::uint64_t path = 1000;
  for (Machine& writer : fleet_.machines) {
    if (writer.options.is_keeper) continue;
    const std::vector<Key> keys{{0, ++path}};
    const Call& saved = workload_.finish(save, writer, keys);
    story_.require(saved.codes == std::vector{Code::ok}, heals, "call {} cannot save",
                   saved.number);
    for (Machine& reader : fleet_.machines) {
      if (reader.options.is_keeper) continue;
      const Call& loaded = workload_.finish(load, reader, keys);
      story_.require(loaded.code == Code::ok, heals, "call {} cannot load what call {} has saved",
                     loaded.number, saved.number);
    }
  }
  story_.count("recovery: hits resumed");
}

/// A match goes by the shared indexes where it can. An inspection asks the directories about every
/// part that those do not list, and on a node without short calls about all parts.
void Simulation::check_matches(Machine& machine, const std::vector<PartState>& directory) {
  const std::vector<Key> keys = Workload::all_keys();
  const std::vector<Part>& parts = fleet_.spec.parts;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    const Result<Report> found =
        machine.node->cache.match(keys, Query::batch(), {.parts = {parts[part].name}}).wait();
    for (std::size_t block = 0; block < keys.size(); ++block) {
      const bool is_stored = directory[block * parts.size() + part] == PartState::stored;
      story_.require(found->codes[block] == (is_stored ? Code::ok : Code::miss), heals,
                     "a match on {} disagrees with the directory about part {} of key {}",
                     machine.name, part, keys[block].low);
    }
  }
}

/// Each node sees the leader's directory while it is linked, and its own inventory when it is not.
void Simulation::check_directory() {
  const std::vector<PartState> directory = states_on(fleet_.machines.front());
  for (Machine& machine : fleet_.machines) {
    story_.require(states_on(machine) == directory, heals, "{} sees other blocks than A",
                   machine.name);
    check_matches(machine, directory);
  }
  for (Machine& machine : fleet_.machines) machine.node->is_cut_off = true;
  pass(test::peer_timeout + 500ms);
  std::vector<PartState> held(directory.size(), PartState::absent);
  for (Machine& machine : fleet_.machines) {
    std::ranges::transform(held, states_on(machine), held.begin(), std::ranges::max);
  }
  story_.require(held == directory, heals, "the directory is not the sum of the inventories");

  for (Machine& machine : fleet_.machines) machine.node->is_cut_off = false;
  pass(test::peer_timeout);
  story_.require(fleet_.is_whole() && states_on(fleet_.machines.back()) == directory, heals,
                 "the directory is not rebuilt as it was");
  story_.count("recovery: directory rebuilt");

  // With no block left, every slot must be free.
  workload_.finish(reset, fleet_.machines.front(), {});
  pass(1s);
  for (Machine& machine : fleet_.machines) {
    story_.require(machine.node->parts_in_pool() == 0 && machine.node->leaks().empty(), bounded,
                   "the pool of {} is not empty after a reset", machine.name);
  }
}

void Simulation::check_flushed_blocks_survive() {
  Machine& machine = fleet_.machines[dice_.below(fleet_.machines.size())];
  // A write that a disk has silently lost may be the header of the file that the block goes to.
  if (!machine.has_disk() || machine.options.is_keeper || faults_.has_lied()) return;
  const std::vector<Key> keys{{0, 2000}};
  const Call& saved = workload_.finish(save, machine, keys);
  const Call& flushed = workload_.finish(flush, machine, {});
  story_.require(saved.code == Code::ok && flushed.code == Code::ok, heals,
                 "call {} cannot save, or call {} cannot flush", saved.number, flushed.number);
  story_.tell("{} loses power", machine.name);
  fleet_.crash(machine);
  machine.lose_power();
  fleet_.start(machine);
  story_.require(machine.node != nullptr, heals, "{} cannot start again", machine.name);
  pass(2 * test::peer_timeout);
  const Call& loaded = workload_.finish(load, machine, keys);
  story_.require(loaded.code == Code::ok, heals, "call {} cannot load what call {} has flushed",
                 loaded.number, flushed.number);
  story_.count("recovery: flushed block survived");
}

}  // namespace kvactor::sim
