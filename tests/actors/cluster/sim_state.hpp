#pragma once

#include <array>
#include <map>
#include <random>
#include <set>
#include <tuple>

#include <caf/io/scribe.hpp>

#include "core/cluster/node.hpp"
#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/actors/cluster/sim_records.hpp"

namespace kvactor::test {

/// What the nodes share: the clock, the links, and the choice of the next move.
struct SimCluster::State {
  struct End {
    SimNode* node = nullptr;
    caf::io::scribe_ptr scribe;
  };
  using Link = std::array<End, 2>;

  State(const SimCluster& its_cluster, CacheSpec its_spec, Spread its_spread, std::uint64_t seed)
      : cluster(its_cluster), spec(std::move(its_spec)), spread(its_spread), random(seed) {}

  SimNode* find(const std::string& address);
  [[nodiscard]] bool is_open(const Node& from, const Node& to, Traffic traffic) const;
  SimStreams::World world_of_streams();
  bool carry(End& from, End& to);
  bool move(std::size_t which);
  /// A move of any cluster on the timeline, and one of this cluster.
  bool step();
  bool step_own();
  core::Time next_due();
  void skip(Duration time);
  void note(std::uint64_t fact) { history = core::cluster::mix(history, fact); }
  bool step_until(core::Time limit);

  const SimCluster& cluster;
  CacheSpec spec;
  Spread spread;
  std::mt19937_64 random;
  core::Time now = core::Time() + 1s;
  const core::Time start = now;
  /// The clusters that share this time.
  std::shared_ptr<std::vector<State*>> timeline = std::make_shared<std::vector<State*>>(1, this);
  SimStreams streams{world_of_streams(), random};
  /// A cut is listed as often as it has been made.
  std::multiset<std::tuple<const Node*, const Node*, Traffic>> cuts;
  Shelf records;
  /// The place of each disk, and the records in its folder.
  std::map<const SimDisk*, std::pair<std::string, Shelf>> folders;
  std::vector<std::unique_ptr<SimNode>> nodes;
  /// A move may add to them, and start other moves.
  std::vector<std::shared_ptr<Link>> links;
  std::uint64_t history = 0;
  std::function<void()> after_move;
  std::int64_t last_handle = 0;
  SimNode* leader = nullptr;
  /// Counts the elections that a node has won.
  std::uint64_t term = 0;
  /// While it is set, no other node runs.
  SimNode* dying = nullptr;
};

}  // namespace kvactor::test
