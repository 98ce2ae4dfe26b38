// What the policies hit on generated traffic, and that the simulation which says so is right.

#include <bit>
#include <map>

#include "cli/replay/chat_workload.hpp"
#include "cli/replay/replay.hpp"
#include "cli/replay/replay_setup.hpp"
#include "cli/replay/simulation.hpp"
#include "cli/replay/sweep.hpp"
#include "core/eviction/policy.hpp"
#include "tests/cli/replay/workloads.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::cli {
namespace {

using test::Workloads;

/// Checks `adaptive` against `lru` and the optimum at each capacity, and returns its best gain over
/// `lru` in points.
double best_gain(const Trace& trace) {
  const Sweep result = sweep(trace, {100, 300, 1000, 2000, 5000, 10'000, 30'000}, 1);
  REQUIRE(result.curves.at(0).name == "lru");
  REQUIRE(result.curves.at(1).name == "adaptive");
  double best = 0;
  for (std::size_t i = 0; i < result.capacities_blocks.size(); ++i) {
    const auto percent = [&](std::size_t curve) {
      return 100 * result.ratio(result.curves.at(curve).hit_blocks[i]);
    };
    CAPTURE(result.capacities_blocks[i]);
    CHECK(percent(1) >= percent(0) - 0.5);
    CHECK(std::max(percent(0), percent(1)) <= percent(2));
    best = std::max(best, percent(1) - percent(0));
  }
  return best;
}

TEST_CASE("adaptive gains where there is something to learn, and is never far below lru") {
  Workloads make;
  SECTION("agents that take turns") {
    CHECK(best_gain(Workloads::trace_of({make.agents(3000, 24, true)})) > 10);
  }
  SECTION("shared system prompts") {
    CHECK(best_gain(Workloads::trace_of({make.prompts(5000, 500)})) > 5);
  }
  SECTION("prompts beside a scan") {
    const auto prompts = make.prompts(2500, 200);
    CHECK(best_gain(Workloads::trace_of({Workloads::mixed(prompts, make.loop(2500, 1))})) > 5);
  }
  SECTION("a loop") {
    CHECK(best_gain(Workloads::trace_of({make.loop(300, 15)})) > 40);
  }
}

TEST_CASE("adaptive is never far below lru where lru is hard to beat, or the past misleads") {
  Workloads make;
  SECTION("agents") {
    best_gain(Workloads::trace_of({make.agents(3000, 32)}));
  }
  SECTION("chat") {
    best_gain(generate_chat(4000, 1));
  }
  SECTION("few requests") {
    best_gain(generate_chat(GENERATE(10, 100, 300, 600), 2));
    best_gain(Workloads::trace_of({make.agents(200, 6)}));
  }
  SECTION("a scan, and then blocks that look the same and do come back") {
    best_gain(Workloads::trace_of({make.loop(2000, 1), make.follow_ups(1000, 100)}));
  }
  SECTION("a sudden change from prompts to agents and back") {
    best_gain(Workloads::trace_of(
        {make.prompts(2000, 300), make.agents(1000, 32), make.prompts(2000, 50)}));
  }
  SECTION("follow-ups whose delay keeps changing") {
    best_gain(Workloads::trace_of({make.follow_ups(400, 10), make.follow_ups(400, 300),
                                   make.follow_ups(400, 40), make.follow_ups(400, 600),
                                   make.follow_ups(400, 20)}));
  }
  SECTION("loops of changing length") {
    best_gain(Workloads::trace_of({make.loop(200, 4), make.loop(40, 4), make.loop(400, 4),
                                   make.loop(90, 4), make.loop(240, 4)}));
  }
}

TEST_CASE("a simulation hits what a replay through the runtime hits") {
  Workloads make;
  const Trace trace = Workloads::trace_of({make.prompts(700, 100), make.loop(30, 10)});
  const Simulation simulation(trace);
  // The first is shorter than some chains.
  const std::uint64_t capacity = GENERATE(30, 400);
  std::map<std::string_view, std::uint64_t> hits;
  for (const std::string_view policy : core::policy_names) {
    CAPTURE(capacity, policy);
    const ReplayTarget target = start_replay_target(
        trace,
        {.config = {.memory = {.policy = std::string(policy)}}, .capacity_blocks = capacity});
    hits[policy] = simulation.hits(*core::make_policy(policy), capacity);
    CHECK(replay(trace, target, 1).hit_blocks == hits[policy]);
  }
  CHECK(hits["adaptive"] != hits["lru"]);
}

/// Tries every choice of what to keep after every request. A set of blocks is a mask of their ids.
std::uint64_t most_hits(const Workloads::Requests& requests, int capacity) {
  std::map<std::uint32_t, std::uint64_t> best{{0, 0}};
  for (const Workloads::Chain& chain : requests) {
    std::map<std::uint32_t, std::uint64_t> next;
    for (auto [held, hits] : best) {
      std::uint32_t available = held;
      bool is_prefix = true;
      for (const BlockId& id : chain) {
        is_prefix = is_prefix && (held >> id.bits & 1U) != 0;
        if (is_prefix) ++hits;
        available |= 1U << id.bits;
      }
      for (std::uint32_t kept = available; kept != 0; kept = (kept - 1) & available) {
        if (std::popcount(kept) <= capacity) next[kept] = std::max(next[kept], hits);
      }
    }
    best = std::move(next);
  }
  return std::ranges::max_element(best, {}, [](const auto& state) { return state.second; })->second;
}

TEST_CASE("the optimum is what an exhaustive search finds") {
  app::Random random(1);
  for (int trial = 0; trial < 200; ++trial) {
    // Paths in a binary tree, whose nodes are numbered as in a heap.
    Workloads::Requests requests(8);
    for (Workloads::Chain& chain : requests) {
      chain.resize(1 + random.below(3));
      std::uint64_t node = 1;
      for (BlockId& id : chain) id.bits = node = 2 * node + random.below(2);
    }
    const int capacity = 1 + trial % 5;
    const Trace trace = Workloads::trace_of({requests});
    CAPTURE(trial);
    REQUIRE(Simulation(trace).optimal_hits(capacity) == most_hits(requests, capacity));
  }
}

}  // namespace
}  // namespace kvactor::cli
