#include "tests/sim/store/faults.hpp"

#include "core/store/names.hpp"

namespace kvactor::sim::store {

using test::SimBucket;

Faults::Faults(Story& story, Dice& dice, Sites& sites, Ledger& ledger)
    : story_(story), dice_(dice), sites_(sites), ledger_(ledger), odds_(dice.pick({6, 15, 40})) {
  const bool has_faults = !dice.one_in(5);
  for (int kind = 0; has_faults && kind <= static_cast<int>(Kind::leader_change); ++kind) {
    if (dice.one_in(3)) kinds_.push_back(static_cast<Kind>(kind));
  }
}

void Faults::act() {
  while (!undos_.empty() && undos_.begin()->first <= story_.now()) {
    undos_.extract(undos_.begin()).mapped()();
  }
  if (kinds_.empty() || !dice_.one_in(odds_)) return;
  Machine& machine = sites_.any_machine(sites_.any_site());
  if (machine.node != nullptr) begin(kinds_[dice_.below(kinds_.size())], machine);
}

void Faults::end_all() {
  kinds_.clear();
  while (!undos_.empty()) undos_.extract(undos_.begin()).mapped()();
}

SimBucket::Fault Faults::fate_of(SimBucket::Call call, const std::string& name) {
  if (sites_.is_caller_cut_off()) return SimBucket::Fault::refused;
  for (const auto& [fault, odds] : call_faults_) {
    if (!dice_.one_in(odds)) continue;
    const bool is_marker = name.starts_with(core::store::markers_folder);
    if (fault == SimBucket::Fault::flipped &&
        (call != SimBucket::Call::read || (is_marker && !flipped_markers_.insert(name).second))) {
      continue;
    }
    story_.tell("the next call to the store meets fault {}", static_cast<int>(fault));
    return fault;
  }
  return SimBucket::Fault::none;
}

void Faults::change_store(int by) {
  store_faults_ += by;
  for (Site* site : sites_.running()) site->outages.change(by, story_.now());
}

void Faults::last(const char* name, const std::string& where, std::function<void()> undo) {
  story_.tell("FAULT on {}: {}", where, name);
  story_.count(std::string("store fault: ") + name);
  // On both sides of the times after which a silent node is dropped, and a silent store is away.
  const Duration span = dice_.one_in(2) ? dice_.up_to(1s) : 1s * (1 + dice_.below(8));
  undos_.emplace(story_.now() + span, [this, name, where, undo = std::move(undo)] {
    story_.tell("the end of {} on {}", name, where);
    undo();
  });
}

void Faults::trouble(const char* name, Machine& machine, Trouble& trouble,
                     std::function<void()> undo) {
  trouble.change(1, story_.now());
  last(name, machine.name, [this, &machine, &trouble, undo = std::move(undo)] {
    if (machine.site->is_retired) return;
    undo();
    trouble.change(-1, story_.now());
  });
}

void Faults::misbehave(const char* name, SimBucket::Fault fault) {
  change_store(1);
  last(name, "the store", [this, entry = call_faults_.emplace(fault, dice_.pick({1, 3, 10}))] {
    call_faults_.erase(entry);
    change_store(-1);
  });
}

void Faults::stall(const char* name, Machine& machine, const char* actor) {
  if (!machine.has_store() || !machine.node->frozen_actor.empty()) return;
  machine.node->frozen_actor = actor;
  Site& site = *machine.site;
  trouble(name, machine, machine.node->frozen_actor == "store" ? site.upsets : site.outages,
          [node = machine.node] { node->frozen_actor.clear(); });
}

/// The nodes with the store return first, so the others' disks never serve without the markers.
void Faults::stop_site(Site& site) {
  if (site.upsets.lasting != 0) return;
  trouble("outage", site.machines.front(), site.upsets, [this, &site] {
    if (is_store_well() && site.outages.lasting == 0) ledger_.bind_starting(site);
    for (Machine& machine : site.machines) sites_.start(machine);
  });
  for (Machine& machine : site.machines) sites_.kill(machine);
}

void Faults::damage(bool is_marker) {
  std::vector<std::string> names;
  for (const auto& [name, bytes] : sites_.bucket->objects) {
    const std::string_view own = std::string_view(name).substr(name.rfind('/') + 1);
    if (is_marker ? core::store::MarkerName::parse(own).has_value()
                  : core::store::ObjectName::parse(own).has_value()) {
      names.push_back(name);
    }
  }
  if (names.empty()) return;
  ledger_.spoil(0);
  // Markers that are damaged are applied later, or again.
  change_store(0);
  const std::string& name = names[dice_.below(names.size())];
  std::vector<std::byte>& bytes = sites_.bucket->objects.at(name);
  // Nobody can tell that the newest marker is missing.
  const bool may_delete = !is_marker || name != names.back();
  const char* what = is_marker ? "damaged marker" : "damaged object";
  if (may_delete && dice_.one_in(3)) {
    what = is_marker ? "deleted marker" : "deleted object";
    sites_.bucket->objects.erase(name);
  } else if (bytes.empty() || dice_.one_in(2)) {
    what = is_marker ? "truncated marker" : "truncated object";
    bytes.resize(dice_.below(bytes.size() + 1));
  } else {
    bytes[dice_.below(bytes.size())] ^= static_cast<std::byte>(1U << dice_.below(8));
  }
  story_.tell("FAULT on {}: {}", name, what);
  story_.count(std::string("store fault: ") + what);
}

void Faults::empty_store() {
  story_.tell("FAULT on the store: it is emptied");
  story_.count("store fault: emptied store");
  std::erase_if(sites_.bucket->objects, [](const auto& object) {
    const std::string_view name =
        std::string_view(object.first).substr(object.first.rfind('/') + 1);
    return core::store::MarkerName::parse(name) || core::store::ObjectName::parse(name);
  });
  ledger_.spoil(0);
  ledger_.forgive_removals();
  change_store(0);
}

void Faults::begin(Kind kind, Machine& machine) {
  Site& site = *machine.site;
  test::Node& node = *machine.node;
  const auto upset = [&](const char* name, bool& flag) {
    flag = true;
    trouble(name, machine, site.upsets, [&flag] { flag = false; });
  };
  const auto restart = [this, &machine] { sites_.start(machine); };
  switch (kind) {
    case Kind::refused_calls:
      return misbehave("refused calls", SimBucket::Fault::refused);
    case Kind::lost_answers:
      return misbehave("lost answers", SimBucket::Fault::answer_lost);
    case Kind::repeated_creates:
      return misbehave("repeated creates", SimBucket::Fault::repeated);
    case Kind::flipped_bits:
      return misbehave("flipped bits", SimBucket::Fault::flipped);
    case Kind::store_down:
      change_store(1);
      sites_.bucket->is_down = true;
      return last("store down", "the store", [this] {
        sites_.bucket->is_down = false;
        change_store(-1);
      });
    case Kind::store_lost:
      machine.has_lost_store = true;
      return trouble("store out of reach", machine, site.outages,
                     [&machine] { machine.has_lost_store = false; });
    case Kind::store_hangs:
      return stall("store hangs", machine, "store_io");
    case Kind::stalled_store_actor:
      return stall("stalled store actor", machine, "store");
    case Kind::damaged_object:
    case Kind::damaged_marker:
      return damage(kind == Kind::damaged_marker);
    case Kind::emptied_store:
      return dice_.one_in(3) ? empty_store() : void();
    case Kind::crash:
      trouble("crash", machine, site.upsets, restart);
      sites_.kill(machine);
      if (machine.disk && dice_.one_in(2)) machine.disk->lose_power();
      return;
    case Kind::shutdown:
      // A shutdown leaks what is stuck, and the simulation could then not end.
      if (node.is_frozen || !node.frozen_actor.empty()) return;
      trouble("shutdown", machine, site.upsets, restart);
      return sites_.shut_down(machine);
    case Kind::outage:
      return stop_site(site);
    case Kind::freeze:
      return upset("freeze", node.is_frozen);
    case Kind::partition:
      return upset("partition", node.is_cut_off);
    case Kind::leader_change:
      if (site.is_alone) return;
      node.make_leader();
      return trouble("leader change", machine, site.upsets, [] {});
  }
}

}  // namespace kvactor::sim::store
