#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/sim/story.hpp"
#include "tests/support/sim_bucket.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::sim::store {

using namespace std::chrono_literals;

/// After a fault, the nodes have met again and have listed the store within this time.
inline constexpr Duration time_to_settle = 8s;

struct Site;

/// A place where a node runs, and runs again after a crash.
struct Machine {
  Site* site = nullptr;
  std::string name;
  test::NodeOptions options;
  std::optional<test::SimDisk> disk;
  /// Null while it is down.
  test::Node* node = nullptr;
  /// The store refuses this machine's calls.
  bool has_lost_store = false;

  [[nodiscard]] bool has_store() const { return options.bucket != nullptr; }
  [[nodiscard]] bool takes_calls() const {
    return node != nullptr && !node->is_frozen && !options.is_keeper;
  }
};

/// Counts the faults of some kind that last, and knows when the last one ended.
struct Trouble {
  int lasting = 0;
  /// Rises whenever one begins or ends.
  std::uint64_t changes = 0;
  Duration changed_at = -time_to_settle;

  void change(int by, Duration now) {
    lasting += by;
    ++changes;
    changed_at = now;
  }
  [[nodiscard]] bool is_past(Duration now) const {
    return lasting == 0 && now >= changed_at + time_to_settle;
  }
};

/// A cluster, or a runtime outside any cluster.
struct Site {
  Site(const CacheSpec& spec, test::Spread spread, std::uint64_t seed)
      : cluster(spec, spread, seed) {}

  /// Those with the store come first. They outlive the cluster, whose nodes use their disks.
  std::deque<Machine> machines;
  test::SimCluster cluster;
  bool is_alone = false;
  /// It has stopped for good.
  bool is_retired = false;
  /// Nodes that stop, freeze or lose touch.
  Trouble upsets;
  /// Whatever keeps its nodes from the store.
  Trouble outages;

  /// Whether every machine is up, and all have joined one leader.
  [[nodiscard]] bool is_whole() const;
  [[nodiscard]] bool is_steady() const { return upsets.is_past(cluster.elapsed()) && is_whole(); }
  [[nodiscard]] bool is_settled() const {
    return outages.is_past(cluster.elapsed()) && is_steady();
  }
  /// Whether what this machine saves goes to a pool whose node has the store.
  [[nodiscard]] bool uploads_for(const Machine& saver) const;
  [[nodiscard]] std::uint64_t dropped_uploads() const;
};

/// The store, and the sites that use it in one virtual time.
class Sites {
 public:
  Sites(Story& story, Dice& dice);

  const CacheSpec spec;
  /// `store.size`. In some seeds it holds only a few dozen blocks.
  const std::optional<std::uint64_t> store_bytes;
  const std::shared_ptr<test::SimBucket> bucket = std::make_shared<test::SimBucket>();
  /// It has no node. Stepping it steps every site.
  test::SimCluster clock{spec, test::Spread::one_host};
  /// Runs after each move of any site.
  std::function<void()> after_move;

  /// Picks the machines of a new site, and starts none of them.
  Site& add(bool is_alone);
  void start(Machine& machine);
  /// Nothing that the node does on its way out reaches the store.
  void kill(Machine& machine);
  void shut_down(Machine& machine);
  void retire(Site& site);

  /// The sites that are not retired.
  [[nodiscard]] std::vector<Site*> running();
  [[nodiscard]] std::size_t ever_added() const { return sites_.size(); }
  Site& any_site();
  Machine& any_machine(Site& site);
  /// Requires that one of its machines takes calls.
  Machine& any_caller(Site& site);
  /// Null if the site has no caller whose saves are sure to be uploaded.
  static Machine* uploader_of(Site& site);
  /// Whether the node that is calling the store now cannot reach it.
  [[nodiscard]] bool is_caller_cut_off() const;
  [[nodiscard]] std::uint64_t history() const;

 private:
  Machine& add_machine(Site& site, bool has_pool, bool has_store);

  Story& story_;
  Dice& dice_;
  std::deque<Site> sites_;
  /// Whose move is being made. Null for a node that is starting or being killed.
  const Machine* mover_ = nullptr;
  bool is_killing_ = false;
};

}  // namespace kvactor::sim::store
