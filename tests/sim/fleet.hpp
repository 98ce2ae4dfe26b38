#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/sim/sim_gpu.hpp"
#include "tests/sim/story.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::sim {

using namespace std::chrono_literals;

/// A place where a node runs, and runs again after a crash.
struct Machine {
  std::string name;
  test::NodeOptions options;
  std::deque<test::SimDisk> disks;
  std::shared_ptr<SimGpu> gpu;
  /// Null while it is down.
  test::Node* node = nullptr;
  /// A copy of its is stopped halfway.
  bool is_in_copy = false;

  [[nodiscard]] bool has_disk() const { return !disks.empty(); }
  void thaw_disks() {
    for (test::SimDisk& disk : disks) disk.is_frozen = false;
  }
  void lose_power() {
    for (test::SimDisk& disk : disks) disk.lose_power();
  }
  /// Whether a caller can use it now.
  [[nodiscard]] bool takes_calls() const {
    return node != nullptr && !node->is_frozen && !options.is_keeper;
  }
};

/// The cache and the machines that a seed picks, and their nodes' comings and goings.
class Fleet {
 public:
  Fleet(Story& story, Dice& dice);

  /// Some seeds begin with drills of the fence. Their nodes have a host each, and no disk, for
  /// which a removal would never stop waiting.
  const bool is_about_fence;
  const CacheSpec spec;
  /// Before the cluster, whose nodes use their disks.
  std::deque<Machine> machines;
  test::SimCluster cluster;
  /// Raised whenever a node comes, goes, or loses touch.
  std::uint64_t upsets = 0;
  /// Set up the hooks of a node that has just started.
  std::function<void(Machine&)> on_start;

  /// It fails, and the machine stays down, if no disk can be read.
  void start(Machine& machine);
  void crash(Machine& machine);
  void shut_down(Machine& machine);

  /// Whether every machine is up and undisturbed, and all have joined one leader.
  [[nodiscard]] bool is_whole() const;
  /// The same for the machines that are up.
  [[nodiscard]] bool are_running_nodes_together() const;
  /// Whether every machine that keeps blocks has a disk, which the cluster never stops waiting for.
  [[nodiscard]] bool has_disk_under_each_pool() const;
  void check_limits();

 private:
  [[nodiscard]] std::size_t running_nodes() const;
  void count_paths(const test::Node& node);

  Story& story_;
};

}  // namespace kvactor::sim
