#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/devices/gpu.hpp"
#include "core/eviction/policy.hpp"
#include "kvactor/kvactor.hpp"
#include "tests/actors/cluster/sim_streams.hpp"
#include "tests/support/blocks.hpp"
#include "tests/support/sim_bucket.hpp"

namespace kvactor::test {

using namespace std::chrono_literals;

class SimDisk;

/// `timeouts.peer`.
inline constexpr Duration peer_timeout = 2s;

/// Where the nodes of a test are: they read each other's pools, or open streams.
enum class Spread : std::uint8_t { one_host, many_hosts };

/// What a cut between two nodes holds back.
enum class Traffic : std::uint8_t { control, streams, all };

struct NodeOptions {
  std::uint64_t pool_bytes = 16_MiB;
  SimDisk* disk = nullptr;
  bool is_keeper = false;
  /// If empty, the runtime is in no cluster.
  std::string cluster = "test";
  bool starts_without_leader = false;
  bool is_cut_off = false;
  std::uint64_t staging_bytes = 8_MiB;
  std::uint64_t disk_bytes = 64_MiB;
  std::optional<std::uint64_t> max_blocks{};
  std::string policy = "adaptive";
  std::uint64_t queued_operations = 2000;
  std::uint64_t queued_bytes = 64_GiB;
  std::uint32_t lanes = 2;
  /// If set, they share one number, and otherwise the cluster's `Spread` decides.
  std::optional<std::uint64_t> host{};
  std::shared_ptr<core::Gpus> gpus{};
  /// As `kvactor serve` does.
  bool seeks_lead = false;
  /// It never gets a lead that is free, as if it could not open its port.
  bool loses_elections = false;
  /// It starts as the leader, and its control traffic with every earlier node is cut both ways.
  bool leads_out_of_reach = false;
  /// See `detail::StandIns`.
  bool runs_short_calls = true;
  /// If set, it makes the policy, in place of `policy`.
  std::function<std::unique_ptr<core::Policy>()> make_policy{};
  /// If set, the runtime has its store there.
  std::shared_ptr<SimBucket> bucket{};
  std::optional<std::uint64_t> store_bytes{};
  std::string store_url = SimBucket::url;
  /// Listed after `disk`. Each needs a path of its own.
  std::vector<SimDisk*> disks{};
  /// See `Node::frozen_actor`.
  std::string frozen_actor{};
};

/// What a node has out at its gate, and waiting for its actors.
struct Backlog {
  std::uint64_t operations = 0;
  std::size_t waiting = 0;
  std::size_t passes = 0;
  std::size_t longest_mailbox = 0;
};

/// Real runtimes, each with an actor system of its own, linked through CAF's test multiplexer. They
/// all run on the test's thread, in one virtual time, and a seed picks what happens next.
///
/// The first node that asks leads, until it dies or the test says otherwise.
class SimCluster {
 public:
  class Node {
   public:
    virtual ~Node() = default;

    /// Why it did not start, if it did not.
    Status status;
    Runtime runtime;
    /// The cluster's cache.
    Cache cache;
    std::vector<std::string> warnings;
    /// Runs inside each of its copies, before the bytes move.
    std::function<void()> on_chunk;
    /// Then this, which may fail the copy.
    std::function<Code(std::span<const core::Run>)> on_runs;
    /// If set, it is handed each attempt at a move of this node's, and makes it.
    std::function<bool(const std::function<bool()>&)> around_move;
    /// Control traffic, in both directions.
    std::uint64_t link_bytes = 0;

    /// Nothing of it runs.
    bool is_frozen = false;
    /// Actors of this name get no turn.
    std::string frozen_actor;
    /// It runs, but nothing gets to it or from it.
    bool is_cut_off = false;
    /// The same for its streams alone.
    bool are_streams_cut = false;

    /// Its links close, and it says nothing first.
    virtual void kill() = 0;
    /// Its control links close, as if the network had reset them. It goes on running.
    virtual void lose_links() = 0;
    /// As an election does when the leader's lease has run out.
    virtual void make_leader() = 0;
    /// As `kvactor forget` does. Disks are at "disk-1" and so on, in the order of their first use.
    virtual Status forget_disk(const std::string& place) = 0;
    virtual std::size_t parts_in_pool() = 0;
    [[nodiscard]] virtual bool is_pool_mapped() const = 0;
    /// Names each credit, pass or lease that is still out. Empty if none is.
    virtual std::string leaks() = 0;
    virtual Backlog backlog() = 0;
    /// Those that it has opened and those that it has accepted.
    [[nodiscard]] virtual std::size_t open_streams() const = 0;
    /// Opens a stream in this node's name, on which the test speaks. The other node must answer.
    virtual std::unique_ptr<core::link::Stream> open_stream_to(const Node& other) = 0;

    [[nodiscard]] Statistics statistics() const { return runtime.statistics(); }
  };

  SimCluster(CacheSpec spec, Spread spread, std::uint64_t seed = 1);
  SimCluster(const SimCluster&) = delete;
  SimCluster& operator=(const SimCluster&) = delete;
  ~SimCluster();

  /// From now on, whatever steps one of the clusters, or moves its clock, does so for both.
  /// Requires that this one has no node yet.
  void share_time_with(SimCluster& other);

  /// Starts a node, and opens the cache on it unless it is a keeper.
  Node& add(const NodeOptions& options = {});

  /// The leaders keep whole histories, as in a folder, or else ones without a log, as in etcd.
  bool keeps_removed_keys = true;
  bool are_records_in_reach = true;
  /// As with a file lock, a node without a link takes the lead from a frozen leader.
  bool replaces_frozen_leader = false;
  /// The leaders' records are gone. The copies on the disks stay.
  void lose_records();

  bool step();
  void run_until_idle();
  /// Steps until `done`, which must come without the clock moving.
  void run_until(const std::function<bool()>& done);
  void advance(Duration time);
  /// Moves the clock and fires timers, but runs nothing.
  void skip(Duration time);
  [[nodiscard]] Duration elapsed() const;
  /// A digest of which actor of which node ran when, and of the control traffic.
  [[nodiscard]] std::uint64_t history() const;
  /// Runs after each move, also inside a call that waits.
  void after_each_move(std::function<void()> hook);

  [[nodiscard]] SimStreams& streams();
  /// Holds back what one node sends to another, until `heal` has been called as often. The other
  /// direction stays open, and so does the way to the election.
  void cut(const Node& from, const Node& to, Traffic traffic = Traffic::all);
  void heal(const Node& from, const Node& to, Traffic traffic = Traffic::all);
  /// The same in both directions.
  void part(const Node& one, const Node& other, Traffic traffic = Traffic::all);
  void rejoin(const Node& one, const Node& other, Traffic traffic = Traffic::all);
  [[nodiscard]] bool is_open(const Node& from, const Node& to, Traffic traffic) const;

  /// Those of every node that runs, once loans and branches have had time to expire.
  std::string leaks();

 private:
  struct State;
  class SimNode;
  class SimNetwork;
  std::unique_ptr<State> state_;
};

using Node = SimCluster::Node;

}  // namespace kvactor::test
