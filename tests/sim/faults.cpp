#include "tests/sim/faults.hpp"

#include <algorithm>
#include <array>

namespace kvactor::sim {
namespace {

using test::SimDisk;
using Fault = SimDisk::Fault;

constexpr std::array disk_fault_names{
    "", "disk error", "lost I/O", "torn I/O", "misdirected I/O", "flipped bit", "crash inside I/O"};

}  // namespace

Faults::Faults(Story& story, Dice& dice, Fleet& fleet, Ledger& ledger)
    : story_(story),
      dice_(dice),
      fleet_(fleet),
      ledger_(ledger),
      odds_(dice.pick({6, 15, 15, 50})) {
  for (int kind = 0; kind <= static_cast<int>(Kind::hung_gpu); ++kind) {
    if (dice.one_in(2)) kinds_.push_back(static_cast<Kind>(kind));
  }
}

void Faults::act() {
  for (Machine& machine : fleet_.machines) {
    if (machine.node == nullptr || std::ranges::none_of(machine.disks, &SimDisk::is_killed))
      continue;
    fleet_.crash(machine);
    restart_later("crash", machine);
  }
  while (!undos_.empty() && undos_.begin()->first <= story_.now()) {
    undos_.extract(undos_.begin()).mapped()();
  }
  if (kinds_.empty() || !dice_.one_in(odds_)) return;
  Machine& machine = fleet_.machines[dice_.below(fleet_.machines.size())];
  if (machine.node != nullptr) begin(kinds_[dice_.below(kinds_.size())], machine);
}

bool Faults::fails_copy() {
  if (!dice_.one_in(copy_failure_odds_)) return false;
  story_.count("fault: failed copy");
  return true;
}

void Faults::end_all() {
  kinds_.clear();
  for (Machine& machine : fleet_.machines) {
    for (SimDisk& disk : machine.disks) disk.faults = nullptr;
  }
  act();
  while (!undos_.empty()) undos_.extract(undos_.begin()).mapped()();
  fleet_.cluster.streams().cancel_flips();
  // A node notices that a disk was unplugged only when it next uses that disk.
  for (Machine& machine : fleet_.machines) {
    if (std::ranges::none_of(machine.disks, &SimDisk::is_stale)) continue;
    fleet_.crash(machine);
    fleet_.start(machine);
  }
}

void Faults::last(const char* name, Machine& machine, std::function<void()> undo,
                  Duration longest) {
  story_.tell("FAULT on {}: {}", machine.name, name);
  story_.count(std::string("fault: ") + name);
  // On both sides of the time after which a silent node is dropped.
  const Duration span = dice_.one_in(2) ? dice_.up_to(1s) : 1s + dice_.up_to(longest - 1s);
  undos_.emplace(story_.now() + span, [this, name, &machine, undo = std::move(undo)] {
    story_.tell("the end of {} on {}", name, machine.name);
    undo();
  });
}

void Faults::upset(const char* name, Machine& machine, bool test::Node::*flag) {
  ++fleet_.upsets;
  machine.node->*flag = true;
  last(name, machine, [node = machine.node, flag] { node->*flag = false; });
}

void Faults::cut_pair(Machine& machine) {
  using test::Traffic;
  const Machine& other = fleet_.machines[dice_.below(fleet_.machines.size())];
  if (other.node == nullptr || &other == &machine) return;
  ++fleet_.upsets;
  const Traffic traffic = dice_.pick({Traffic::control, Traffic::streams, Traffic::all});
  const bool is_mutual = dice_.one_in(2);
  constexpr std::array names{"control link", "streams", "control link and streams"};
  story_.tell("the cut is of the {} to {}", names.at(static_cast<std::size_t>(traffic)),
              other.name);
  test::SimCluster& cluster = fleet_.cluster;
  const test::Node* from = machine.node;
  const test::Node* to = other.node;
  is_mutual ? cluster.part(*from, *to, traffic) : cluster.cut(*from, *to, traffic);
  last(is_mutual ? "partition of a pair" : "partition in one direction", machine, [=, &cluster] {
    is_mutual ? cluster.rejoin(*from, *to, traffic) : cluster.heal(*from, *to, traffic);
  });
}

/// The others still reach each other. The leader hears them hang up, and soon stops waiting for
/// them.
void Faults::silence_leader() {
  const auto leader = std::ranges::find_if(fleet_.machines, [](const Machine& each) {
    return each.node != nullptr && each.node->statistics().cluster.is_leader;
  });
  if (leader == fleet_.machines.end()) return;
  ++fleet_.upsets;
  std::vector<const test::Node*> others;
  for (const Machine& each : fleet_.machines) {
    if (each.node == nullptr || each.node == leader->node) continue;
    fleet_.cluster.cut(*leader->node, *others.emplace_back(each.node), test::Traffic::control);
  }
  const auto heal = [this, from = leader->node, others] {
    for (const test::Node* to : others) fleet_.cluster.heal(*from, *to, test::Traffic::control);
  };
  last("silent leader", *leader, heal, 30s);
}

void Faults::restart_later(const char* name, Machine& machine) {
  last(name, machine, [this, &machine] {
    machine.thaw_disks();
    if (machine.has_disk() && has_lied_) ledger_.forgive_removals();
    fleet_.start(machine);
    if (machine.has_disk() && has_lied_) ledger_.forgive_removals();
    story_.count("recovery: restart");
    const auto is_bad = [](const SimDisk& disk) { return disk.faults || disk.is_missing(); };
    story_.require(machine.node != nullptr || std::ranges::all_of(machine.disks, is_bad) ||
                       std::ranges::any_of(machine.disks, &SimDisk::is_killed),
                   heals, "{} cannot start, though its disk works", machine.name);
    if (machine.node == nullptr) restart_later("failed start", machine);
  });
}

void Faults::begin(Kind kind, Machine& machine) {
  test::Node& node = *machine.node;
  switch (kind) {
    case Kind::crash:
    case Kind::power_loss:
      restart_later(kind == Kind::crash ? "crash" : "power loss", machine);
      fleet_.crash(machine);
      if (kind == Kind::power_loss && machine.has_disk()) {
        machine.lose_power();
        has_left_damage_ = true;
      }
      return;
    case Kind::shutdown:
      // A shutdown leaks what is stuck, and the simulation could then not end.
      if (node.is_frozen || !node.frozen_actor.empty()) return;
      for (const SimDisk& disk : machine.disks) {
        if (disk.is_frozen || disk.latency) return;
      }
      if (machine.gpu && machine.gpu->is_hung) return;
      restart_later("shutdown", machine);
      return fleet_.shut_down(machine);
    case Kind::outage:
      // Each comes back at a time of its own, so any of them may lead first, and alone.
      story_.count("fault: outage");
      for (Machine& each : fleet_.machines) {
        if (each.node != nullptr) begin(dice_.pick({Kind::crash, Kind::shutdown}), each);
      }
      return;
    case Kind::freeze:
      return upset("freeze", machine, &test::Node::is_frozen);
    case Kind::partition:
      return upset("partition", machine, &test::Node::is_cut_off);
    case Kind::cut_pair:
      return cut_pair(machine);
    case Kind::silent_leader:
      return silence_leader();
    case Kind::cut_streams:
      return upset("cut data path", machine, &test::Node::are_streams_cut);
    case Kind::stalled_actor:
      ++fleet_.upsets;
      node.frozen_actor =
          dice_.pick({"storage", "meta_lookup", "session", "copy_stream", "leader", "lender",
                      "grantor", "membership", "link", "link_server", "link_pool"});
      story_.tell("the actor is {}", node.frozen_actor);
      return last("stalled actor", machine, [&node] { node.frozen_actor.clear(); });
    case Kind::leader_change:
      ++fleet_.upsets;
      node.make_leader();
      return last("leader change", machine, [this] { ++fleet_.upsets; });
    case Kind::flipped_bits:
      for (auto flips = 1 + dice_.below(4); flips > 0; --flips) {
        fleet_.cluster.streams().flip_bit_after(dice_.below(dice_.pick({300, 4000, 30'000})));
      }
      return last("damaged streams", machine, [] {});
    case Kind::failed_copies:
      copy_failure_odds_ = 4;
      return last("failing copies", machine, [this] { copy_failure_odds_ = 0; });
    case Kind::cuda_errors:
      if (!machine.gpu) return;
      machine.gpu->error_odds = 6;
      return last("failing GPU", machine, [&machine] { machine.gpu->error_odds = 0; });
    case Kind::hung_gpu:
      if (!machine.gpu) return;
      machine.gpu->is_hung = true;
      return last("hung GPU", machine, [&machine] { machine.gpu->is_hung = false; });
    default:
      if (machine.has_disk()) begin_on_disk(kind, machine);
  }
}

void Faults::begin_on_disk(Kind kind, Machine& machine) {
  SimDisk& disk = machine.disks[dice_.below(machine.disks.size())];
  const bool is_alone = machine.disks.size() == 1;
  switch (kind) {
    case Kind::unplugged_disk:
      if (is_alone) return;
      disk.unplug();
      has_left_damage_ = true;
      return last(
          "unplugged disk", machine, [&disk] { disk.plug_in(); }, 15s);
    case Kind::slow_disk:
      disk.latency = [this](const SimDisk::Call&) { return dice_.up_to(400ms); };
      return last("slow disk", machine, [&disk] { disk.latency = nullptr; });
    case Kind::hung_disk:
      disk.is_frozen = true;
      return last("hung disk", machine, [&disk] { disk.is_frozen = false; });
    case Kind::full_disk:
      disk.room_bytes = dice_.below(64_KiB);
      return last("full disk", machine, [&disk] { disk.room_bytes = UINT64_MAX; });
    case Kind::failing_disk:
      return misbehave(machine, disk, {Fault::error});
    case Kind::crash_in_io:
      return misbehave(machine, disk, {Fault::crash});
    default:
      // A lie may show whenever a disk is opened, and one of several is not opened only at a start.
      if (!is_alone) return;
      return misbehave(machine, disk,
                       {Fault::lost, Fault::torn, Fault::misdirected, Fault::flipped});
  }
}

void Faults::misbehave(Machine& machine, SimDisk& disk, std::vector<Fault> faults) {
  disk.faults = [this, &machine, faults = std::move(faults),
                 odds = dice_.pick({1, 3, 10})](const SimDisk::Call& call) {
    if (!dice_.one_in(odds)) return Fault::none;
    const Fault fault = faults[dice_.below(faults.size())];
    const bool is_lie = fault != Fault::error && fault != Fault::crash;
    if (is_lie && call.action != SimDisk::Action::read && call.action != SimDisk::Action::write) {
      return Fault::none;
    }
    const char* const name = disk_fault_names.at(static_cast<std::size_t>(fault));
    story_.tell("{} on {}: action {} of \"{}\" at {}", name, machine.name,
                static_cast<int>(call.action), call.file, call.offset);
    story_.count(std::string("fault: ") + name);
    has_lied_ = has_lied_ || is_lie;
    has_left_damage_ = true;
    return fault;
  };
  last("bad disk", machine, [&disk] { disk.faults = nullptr; });
}

}  // namespace kvactor::sim
