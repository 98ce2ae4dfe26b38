#pragma once

#include <array>
#include <random>

#include <caf/io/scribe.hpp>

#include "core/cluster/node.hpp"
#include "tests/cluster/sim_cluster.hpp"
#include "tests/cluster/sim_fabric.hpp"

namespace kvactor::test {

/// What the nodes share: the clock, the links, and the choice of the next move.
struct SimCluster::State {
  struct End {
    SimNode* node = nullptr;
    caf::io::scribe_ptr scribe;
  };
  using Link = std::array<End, 2>;

  State(CacheSpec its_spec, Spread its_spread, std::uint64_t seed)
      : spec(std::move(its_spec)), spread(its_spread), random(seed) {}

  SimNode* find(const std::string& address);
  bool carry(End& from, End& to);
  bool move(std::size_t which);
  bool step();
  void skip(Duration time);
  void note(std::uint64_t fact) { history = core::cluster::mix(history, fact); }
  bool step_until(core::Time limit);

  CacheSpec spec;
  Spread spread;
  std::mt19937_64 random;
  core::Time now = core::Time() + 1s;
  const core::Time start = now;
  SimFabric fabric;
  std::vector<std::unique_ptr<SimNode>> nodes;
  /// A move may add to them, and start other moves.
  std::vector<std::shared_ptr<Link>> links;
  std::uint64_t history = 0;
  std::function<void()> after_move;
  std::int64_t last_handle = 0;
  SimNode* leader = nullptr;
  /// While it is set, no other node runs.
  SimNode* dying = nullptr;
};

}  // namespace kvactor::test
