#include "tests/sim/simulation.hpp"

#include <algorithm>

namespace kvactor::sim {
namespace {

/// All the calls that can be pending need far fewer.
constexpr std::uint64_t most_moves_at_one_time = 200'000;

}  // namespace

Simulation::Simulation(Story& story, std::uint64_t seed)
    : story_(story), dice_(seed), stop_odds_(dice_.pick({0, 4, 20})) {
  fleet_.on_start = [this](Machine& machine) { hook_up(machine); };
  fleet_.cluster.after_each_move([this] {
    ++moves_;
    if (std::exchange(last_move_, story_.now()) != story_.now()) moves_at_this_time_ = 0;
    story_.require(++moves_at_this_time_ < most_moves_at_one_time, good_guest,
                   "the actors never come to rest");
    calls_.look();
  });
}

std::uint64_t Simulation::run() {
  for (Machine& machine : fleet_.machines) fleet_.start(machine);
  for (std::uint64_t number = 1; fleet_.is_about_fence && number <= 5; ++number)
    drill_fence(number);
  storm();
  recover();

  // With calls in flight.
  for (int action = 0; action < 8; ++action) workload_.act();
  move(dice_.below(40));
  for (Machine& machine : fleet_.machines) fleet_.shut_down(machine);
  calls_.look();
  calls_.check_ends();
  fleet_.cluster.after_each_move(nullptr);
  story_.count("moves", moves_);
  return fleet_.cluster.history();
}

void Simulation::hook_up(Machine& machine) {
  if (machine.gpu) machine.gpu->on_runs = [this](auto runs) { calls_.check_runs(runs); };
  machine.node->on_runs = [this, &machine](std::span<const core::Run> runs) {
    if (may_stop_copies_ && dice_.one_in(stop_odds_)) stop_inside_copy(machine);
    calls_.check_runs(runs);
    return faults_.fails_copy() ? Code::internal_error : Code::ok;
  };
}

void Simulation::storm() {
  const Duration longest_pause = dice_.pick({20ms, 400ms, 3000ms});
  for (auto rounds = dice_.pick({40, 100, 200}); rounds > 0; --rounds) {
    faults_.act();
    if (dice_.one_in(40)) workload_.drop_call();
    // A small load copies inside its call.
    may_stop_copies_ = true;
    workload_.act();
    if (dice_.one_in(3)) {
      // Now and then for long enough that a silent node is dropped.
      pass(dice_.one_in(15) ? test::peer_timeout : dice_.up_to(longest_pause));
    } else {
      move(dice_.below(dice_.pick({4, 40})));
      // As if the machines were busy: time passes while messages wait.
      if (dice_.one_in(4)) fleet_.cluster.skip(dice_.up_to(20ms));
    }
    may_stop_copies_ = false;
    fleet_.check_limits();
  }
}

/// A lane or a caller has a thread of its own, so anything may happen between its last check and
/// its copy.
void Simulation::stop_inside_copy(Machine& machine) {
  may_stop_copies_ = false;
  machine.is_in_copy = true;
  const bool freezes = dice_.one_in(8);
  story_.tell("a copy on {} stops halfway{}", machine.name,
              freezes ? ", and its node freezes" : "");
  story_.count(freezes ? "fault: freeze inside a copy" : "fault: pause inside a copy");
  if (freezes) {
    ++fleet_.upsets;
    machine.node->is_frozen = true;
    pass(dice_.pick({100ms, 3000ms}));
  }
  for (auto rounds = dice_.below(freezes ? 30 : 5); rounds > 0; --rounds) {
    workload_.act();
    move(dice_.below(150));
    if (dice_.one_in(3)) fleet_.cluster.skip(dice_.up_to(20ms));
  }
  story_.tell("the copy on {} goes on", machine.name);
  machine.node->is_frozen = false;
  machine.is_in_copy = false;
  may_stop_copies_ = true;
}

void Simulation::move(std::uint64_t moves) {
  while (moves-- > 0 && fleet_.cluster.step()) continue;
}

void Simulation::pass(Duration time) {
  const Duration end = story_.now() + time;
  while (true) {
    fleet_.cluster.advance(0s);
    const Duration next = std::min(calls_.check_deadlines(), end);
    if (story_.now() >= end) return;
    fleet_.cluster.advance(next - story_.now());
  }
}

}  // namespace kvactor::sim
