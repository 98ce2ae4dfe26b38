#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "actors/transfer/providers.hpp"
#include "core/cluster/devices.hpp"
#include "core/cluster/node.hpp"
#include "core/devices/gpu.hpp"
#include "core/devices/host.hpp"
#include "core/eviction/policy.hpp"
#include "core/link/streams.hpp"
#include "core/model/shape.hpp"
#include "core/store/bucket.hpp"
#include "kvactor/cache.hpp"
#include "kvactor/statistics.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/operation/gate.hpp"
#include "runtime/wiring/block_path.hpp"
#include "runtime/wiring/disk_setup.hpp"

namespace caf {
class actor_system;
}

namespace kvactor::pb {
class Metrics;
}

namespace kvactor::actors {
class Network;
}

namespace kvactor::detail {

struct ClusterStandIns {
  /// Any other than 0, which must be the one that the system was set up with.
  core::cluster::NodeId node = 0;
  core::cluster::HostId host = 0;
  std::shared_ptr<actors::Network> network{};
  /// Null in a cluster of one host.
  std::shared_ptr<core::link::Streams> streams{};
  /// Why trusted streams stay on TCP, or empty if they need not.
  std::string rdma_obstacle{};
  /// Is shown the pool, so that it can give it to other nodes.
  std::function<void(std::shared_ptr<core::PoolMemory>)> share_pool{};
  std::function<void(const std::string&)> warn{};
  /// Needed with a `network`.
  core::cluster::RecordDevices records{};
  /// The node sets this. The record on a disk that is away at the start is not read.
  std::vector<bool> are_disks_in_use{};
};

/// What a test puts in the place of the real thing. Whatever is left empty is real.
struct StandIns {
  /// Runs every actor on the test's thread, in its virtual time. It must outlive the node.
  caf::actor_system* system = nullptr;
  /// See `Gate::Hooks`.
  std::function<core::Time()> now;
  std::function<bool(core::Time)> step;
  std::shared_ptr<core::Copier> copier;
  std::unique_ptr<core::Policy> policy;
  /// Empty, or one for each folder of `disk.path`.
  std::vector<DiskStandIns> disks{};
  /// See `core::disk::Supervisor::Setup`.
  std::optional<std::uint64_t> disk_seed{};
  ClusterStandIns cluster{};
  std::shared_ptr<core::Gpus> gpus{};
  /// With a `system`, leaving it empty stands for a host with one NUMA node.
  std::shared_ptr<core::Numa> numa{};
  /// Loads ask these after the real sources.
  actors::Providers extra_sources{};
  /// Without this, short matches and small loads go to the actors, and every load takes a lease.
  /// A test can then take the way of long calls with a few tiny blocks.
  bool runs_short_calls = true;
  /// With `now`, leaving it empty gives a time of day that follows that clock.
  core::WallClock wall_clock{};
  /// For `store.url`.
  std::shared_ptr<core::store::Bucket> bucket{};
};

class Correlator;
class NodeActors;
class Service;
struct CacheState;

/// What is behind a `Runtime`: a gate, and the actors behind it.
class Node {
 public:
  static Result<std::shared_ptr<Node>> start(const config::Settings& settings,
                                             StandIns stand_ins = {}, Service* service = nullptr);

  /// Only for `start`.
  Node(const config::Settings& settings, const StandIns& stand_ins,
       std::shared_ptr<core::Counters> counters);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Result<Cache> open(const CacheSpec& spec);
  Result<std::shared_ptr<CacheState>> open_state(const CacheSpec& spec);
  /// Asks the leader's service, or outside a cluster this node's, which it must have.
  Operation<std::string> call_service(std::string body, core::Time deadline,
                                      const std::string& trace_id);
  Status prepare_gpu(std::int16_t gpu);
  /// Requires a cluster. A failure says why there is none.
  Status await_leader(Duration timeout);
  /// Requires a cluster. Its removals no longer wait for the disk at HOST:PATH.
  Status forget_disk(const std::string& place);
  /// Empty unless its cluster has an address.
  [[nodiscard]] std::optional<BlockPath> block_path() const;
  /// Requires a cluster with an address. Tries the link to each node that has a pool.
  Result<std::vector<LinkProbe>> probe_links();
  [[nodiscard]] Statistics statistics() const;
  [[nodiscard]] pb::Metrics metrics() const;
  /// Those of every node that answers in time. Outside a cluster, its own.
  Result<pb::Metrics> poll_metrics(Duration timeout);

  [[nodiscard]] core::Counters& counters() const { return *counters_; }
  [[nodiscard]] const std::shared_ptr<Correlator>& correlator() const { return correlator_; }
  /// Waits until the blocks of every cache are on disk.
  Status flush_all(Duration timeout);
  void shutdown();

  [[nodiscard]] const config::Settings& settings() const { return settings_; }
  [[nodiscard]] Gate& gate() const { return *gate_; }
  /// Valid only while a `KeepAlive` is held.
  [[nodiscard]] NodeActors& node_actors() const { return *node_actors_; }

 private:
  Status start_actors(StandIns stand_ins, std::shared_ptr<core::PoolMemory> memory,
                      std::optional<OpenDisk> disk, Service* service);
  Status check_store();
  Status join_cluster();
  /// Whether this call has seen the threads end.
  bool join();
  void set_up_spans(std::function<core::Time()> now);
  /// Waits for an actor's answer, which `ask` hands to the function that it is given.
  Status await(Duration limit, const std::function<void(std::function<void(Status)>)>& ask);

  const config::Settings settings_;
  const core::cluster::NodeId id_;
  const std::shared_ptr<core::Counters> counters_;
  const std::shared_ptr<Correlator> correlator_;
  std::unique_ptr<NodeActors> node_actors_;
  std::shared_ptr<Gate> gate_;
  std::weak_ptr<core::Gpus> gpus_;

  struct Signal {
    std::mutex mutex;
    std::condition_variable changed;
    bool is_set = false;
    Status status;
  };
  std::shared_ptr<Signal> pool_released_ = std::make_shared<Signal>();

  std::atomic<bool> is_departing_{false};
  std::mutex shutdown_mutex_;
  std::optional<core::Time> give_up_at_;
  bool joined_ = false;
};

}  // namespace kvactor::detail
