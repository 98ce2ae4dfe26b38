#include "tests/sim/scale.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <vector>

#include <fmt/format.h>
#include <malloc.h>

#include "core/assert.hpp"
#include "tests/actors/cluster/sim_cluster.hpp"

namespace kvactor::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t chain_blocks = 32;
constexpr std::size_t chains_per_node = 16;
constexpr Duration idle_time = 10s;
/// How much more a unit of load may cost than it does in the smallest cluster.
constexpr double tolerated_growth = 1.5;

/// The leader's work for one unit of load.
struct Cost {
  double moves = 0;
  double link_bytes = 0;
  double microseconds = 0;
  double heap_bytes = 0;
};

double cpu_microseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e6 + static_cast<double>(now.tv_nsec) / 1e3;
}

double heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

Cost cost_of(test::Node& leader, double units, const std::function<void()>& work) {
  Cost cost;
  const std::uint64_t bytes_before = leader.link_bytes;
  leader.around_move = [&](const std::function<bool()>& move) {
    const double before = cpu_microseconds();
    if (!move()) return false;
    cost.microseconds += (cpu_microseconds() - before) / units;
    cost.moves += 1 / units;
    return true;
  };
  work();
  leader.around_move = nullptr;
  cost.link_bytes = static_cast<double>(leader.link_bytes - bytes_before) / units;
  return cost;
}

/// For a request, for a node's part in a rebuild, and for a second of a node that is idle.
std::array<Cost, 3> measure(std::size_t count) {
  // The leaders have no pool, so all that they do is lead.
  test::SimCluster cluster(test::spec_of(64), test::Spread::many_hosts);
  const test::NodeOptions leading{.pool_bytes = 0, .staging_bytes = 1_MiB};
  std::array leaders{&cluster.add(leading), &cluster.add(leading)};
  std::vector<test::Node*> nodes;
  while (nodes.size() < count) nodes.push_back(&cluster.add({.pool_bytes = 1_MiB}));
  const auto size = static_cast<double>(count);

  // A request saves a chain on one node, and matches and loads it on the next.
  const Cost request = cost_of(*leaders[0], size * chains_per_node, [&] {
    for (std::size_t number = 0; number < count * chains_per_node; ++number) {
      const std::vector<Key> keys = test::chain(number, chain_blocks);
      const Cache& reader = nodes[(number + 1) % count]->cache;
      KVACTOR_ASSERT(test::put(nodes[number % count]->cache, keys).ok());
      KVACTOR_ASSERT(test::prefix(reader, keys) == chain_blocks && test::serves(reader, keys));
    }
    cluster.run_until_idle();
  });

  Cost rebuild = cost_of(*leaders[1], size, [&] {
    leaders[1]->make_leader();
    cluster.advance(test::peer_timeout);
  });
  for (std::size_t number = 0; number < count * chains_per_node; ++number) {
    KVACTOR_ASSERT(test::prefix(leaders[0]->cache, test::chain(number, chain_blocks)) ==
                   chain_blocks);
  }

  const Cost idle = cost_of(*leaders[1], size * std::chrono::duration<double>(idle_time).count(),
                            [&] { cluster.advance(idle_time); });

  // What a leader needs is what it frees when it steps down. The others are kept out of that.
  for (test::Node* node : nodes) node->is_frozen = true;
  leaders[1]->around_move = [&](const std::function<bool()>& move) {
    const double before = heap_bytes();
    const bool has_moved = move();
    rebuild.heap_bytes += std::max(before - heap_bytes(), 0.0) / size;
    return has_moved;
  };
  leaders[0]->make_leader();
  cluster.advance(test::peer_timeout / 2);
  leaders[1]->around_move = nullptr;
  return {request, rebuild, idle};
}

}  // namespace

int measure_scale(std::uint64_t most_nodes) {
  (void)set_logging({.level = LogLevel::off});
  constexpr std::array names{"a request", "a node's part in a rebuild", "a node's idle second"};
  fmt::print("{:28}{:>6}{:>10}{:>12}{:>10}{:>12}\n", "The leader's cost of", "nodes", "moves",
             "link bytes", "CPU us", "heap bytes");
  std::vector<std::array<Cost, 3>> costs;
  for (std::size_t nodes = 4; nodes <= most_nodes; nodes *= 2) costs.push_back(measure(nodes));

  bool scales = true;
  for (std::size_t kind = 0; kind < names.size(); ++kind) {
    const Cost& least = costs.front()[kind];
    for (std::size_t row = 0; row < costs.size(); ++row) {
      const Cost& cost = costs[row][kind];
      // Time is shown but not judged, since it alone differs from run to run.
      const bool grows = cost.moves > tolerated_growth * least.moves ||
                         cost.link_bytes > tolerated_growth * least.link_bytes ||
                         cost.heap_bytes > tolerated_growth * least.heap_bytes;
      fmt::print("{:28}{:6}{:10.1f}{:12.0f}{:10.0f}{:>12}{}\n", names[kind], 4U << row, cost.moves,
                 cost.link_bytes, cost.microseconds,
                 cost.heap_bytes != 0 ? fmt::format("{:.0f}", cost.heap_bytes) : "",
                 grows ? "  grows faster than the load" : "");
      scales = scales && !grows;
    }
  }
  return scales ? 0 : 1;
}

}  // namespace kvactor::sim
