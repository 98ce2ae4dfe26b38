// The fence matters only when a match, a cut, a removal and a load of the same keys follow each
// other closely, which a storm seldom brings about. A drill keeps that order, and the seed picks
// the rest.

#include <algorithm>

#include "core/cluster/history.hpp"
#include "tests/sim/simulation.hpp"

namespace kvactor::sim {

void Simulation::drill_fence(std::uint64_t number) {
  using enum OperationKind;
  using test::Traffic;
  test::SimCluster& cluster = fleet_.cluster;
  story_.tell("a drill of the fence begins");
  story_.count("fault: drill of the fence");
  const std::vector<Key> keys = test::chain(number, 3);
  const auto any_caller = [this]() -> Machine& {
    Machine& machine = fleet_.machines[dice_.below(fleet_.machines.size())];
    return machine.takes_calls() ? machine : fleet_.machines.front();
  };
  const auto load_everywhere = [&] {
    for (Machine& machine : fleet_.machines) {
      if (machine.takes_calls()) workload_.start(load, machine, keys, 100ms);
    }
  };
  story_.require(fleet_.is_whole(), heals, "the nodes have not all joined one leader");
  Machine& reader = any_caller();
  Machine* writer = &any_caller();
  for (int tries = 0; writer == &reader && tries < 3; ++tries) writer = &any_caller();
  workload_.finish(save, *writer, keys);
  workload_.finish(match, reader, keys);

  // A read that is under way creeps on through all that follows.
  const bool creeps = reader.options.pool_bytes != 0 && dice_.one_in(2);
  const auto wait = [&](Duration time) {
    for (const Duration end = story_.now() + time; story_.now() < end;) {
      pass(std::min(end - story_.now(), test::peer_timeout / 4));
      if (creeps) cluster.streams().trickle(1);
    }
  };
  if (creeps) {
    cluster.streams().trickle(100 + dice_.below(200));
    workload_.start(load, reader, keys, 20s);
    pass(1ms);
  }

  ++fleet_.upsets;
  std::vector<std::pair<const test::Node*, const test::Node*>> cuts;
  const auto leader = std::ranges::find_if(fleet_.machines, [](const Machine& each) {
    return each.node->statistics().cluster.is_leader;
  });
  // A leader waits only briefly for nodes whose links were closed, so its removals soon are `ok`.
  const bool is_leader_new = &*leader != &reader && dice_.one_in(5);
  const bool is_leader_lost = !is_leader_new && dice_.one_in(2);
  const bool is_loss_unheard = is_leader_lost && dice_.one_in(2);
  if (is_leader_new) {
    story_.tell("the leader, {}, crashes, and comes back out of the others' reach", leader->name);
    fleet_.crash(*leader);
    leader->options.leads_out_of_reach = true;
    fleet_.start(*leader);
    leader->options.leads_out_of_reach = false;
    for (const Machine& other : fleet_.machines) {
      if (&other == &*leader) continue;
      cuts.emplace_back(leader->node, other.node);
      cuts.emplace_back(other.node, leader->node);
    }
  } else if (is_leader_lost) {
    story_.tell("the links of the leader, {}, close", leader->name);
    leader->node->lose_links();
  }
  for (const Machine& from : fleet_.machines) {
    for (const Machine& to : fleet_.machines) {
      const bool is_cut = (is_leader_lost && &to == &*leader) ||
                          (is_loss_unheard && &from == &*leader) || dice_.one_in(3);
      if (!is_cut || &from == &to) continue;
      story_.tell("the control link from {} to {} is cut", from.name, to.name);
      cluster.cut(*from.node, *to.node, Traffic::control);
      cuts.emplace_back(from.node, to.node);
    }
  }
  wait(dice_.one_in(2) ? 0s : test::peer_timeout + dice_.up_to(1s));

  std::vector<Key> removed = keys;
  // A node that misses so many cannot be told which, and must drop all its blocks.
  if (creeps && !dice_.one_in(3))
    removed = test::chain(number,
                          core::cluster::History::max_removed_items / fleet_.spec.parts.size() + 1);
  Machine* remover = dice_.pick({&*leader, &*leader, &reader, &any_caller()});
  if (!remover->takes_calls()) remover = &reader;
  workload_.start(dice_.one_in(6) ? reset : remove, *remover, removed, 100ms);
  wait(100ms);
  if (!creeps) load_everywhere();
  wait(100ms);

  story_.tell("the cuts heal");
  for (const auto& [from, to] : cuts) cluster.heal(*from, *to, Traffic::control);
  wait(test::peer_timeout);
  cluster.streams().trickle(SIZE_MAX);
  pass(100ms);
  story_.require(fleet_.is_whole(), heals, "the nodes have not all joined one leader");
  ledger_.met(fleet_);
  load_everywhere();
  pass(100ms);
}

}  // namespace kvactor::sim
