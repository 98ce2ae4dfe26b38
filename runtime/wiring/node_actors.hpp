#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "actors/base/send.hpp"
#include "actors/spawn.hpp"
#include "actors/transfer/route.hpp"
#include "core/model/limits.hpp"
#include "core/model/shape.hpp"
#include "core/observe/event_feed.hpp"
#include "messages/cluster.pb.h"
#include "runtime/config/settings.hpp"
#include "runtime/wiring/cache_table.hpp"
#include "runtime/wiring/disk_setup.hpp"
#include "runtime/wiring/gpu_actors.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::detail {

class ClusterActors;

/// A node's long-lived actors, and the system that runs them.
class NodeActors {
 public:
  using Then = std::function<void(Status)>;
  /// Queues a call for one thread, without waiting.
  using Post = std::function<void(std::function<void()>)>;

  /// What the actors work with.
  struct Parts {
    std::shared_ptr<core::PoolMemory> memory;
    /// The same memory, for work that a stuck device may never end. Shutdown waits for this one.
    std::shared_ptr<core::PoolMemory> watched_memory;
    std::unique_ptr<core::Policy> policy;
    std::shared_ptr<core::Copier> copier;
    std::shared_ptr<core::Gpus> gpus;
    std::shared_ptr<core::Counters> counters;
    std::optional<OpenDisk> disk;
    std::shared_ptr<Gate> gate;
    /// See `Node::await`.
    std::function<Status(Duration, const std::function<void(Then)>&)> await;
    ClusterStandIns cluster;
    Service* service = nullptr;
    /// See `actors::Member`.
    std::function<std::string()> metrics{};
    actors::Providers extra_sources{};
    /// Null on a host with one NUMA node.
    std::shared_ptr<core::Numa> numa{};
    bool runs_short_calls = true;
    core::WallClock wall_clock{};
    /// Null without a store.
    std::shared_ptr<core::store::Bucket> bucket{};
  };

  /// How many threads its own system has for the actors that share them.
  static std::size_t scheduler_threads(const config::Settings& settings);

  /// Without a `borrowed` system it starts one, and throws if that cannot have its threads.
  NodeActors(const config::Settings& settings, core::cluster::NodeId id,
             caf::actor_system* borrowed);
  NodeActors(const NodeActors&) = delete;
  NodeActors& operator=(const NodeActors&) = delete;
  ~NodeActors();

  /// Whether it succeeds or not, `stop` must follow.
  Status start(Parts parts);

  // From `start` until `stop`, any thread may call these.
  /// See `CacheTable::open`.
  std::optional<CacheTable::Opened> open(const Key& identity,
                                         const std::vector<std::uint64_t>& part_bytes,
                                         const std::string& spec_text, bool is_for_caller,
                                         const core::KeepAlive& keep_alive,
                                         std::function<void()> retry);
  [[nodiscard]] CacheTable& caches() const { return *caches_; }
  void flush(core::CacheId cache, Duration timeout, Then then) const;
  /// See `messages::CheckStore`. It requires a store.
  void check_store(Duration timeout, Then then) const;
  /// Waits until matches find what the store has of the cache, if this node or its cluster has one.
  void await_store(const actors::Route& route, Then then) const;
  void prepare_gpu_stream(std::int16_t gpu, core::Direction direction, Then then);
  void set_timer(core::Time when) const;
  void post(std::function<void()> call, Duration pause = {}) const;
  [[nodiscard]] const messages::StorageActor& storage() const { return storage_; }
  void ask_service(pb::Serve request, std::function<void(const pb::ServiceReply&)> then) const;
  /// Starts a thread for calls that block, which ends with the others.
  Post add_worker(const char* name);
  /// These four require a cluster.
  void poll(pb::Poll request, std::function<void(const pb::Polled&)> then) const;
  void forget_disk(pb::Forget request, Then then) const;
  void await_leader(Duration timeout, Then then) const;
  void await_pools(Then then) const;
  void await_blocks(const actors::Route& route, Then then) const;
  /// These two require a cluster with an address.
  [[nodiscard]] bool has_roster() const;
  void probe_links(std::function<void(std::vector<LinkProbe>)> then) const;
  /// Ends the subscriptions, lets the last uploads finish, and leaves the cluster if there is one.
  void depart(core::KeepAlive keep_alive);

  /// Tells every actor to end, without waiting. An actor's thread may call it.
  void stop();
  /// After `stop`: waits for the threads to end.
  void join();
  /// Set by `start`. See `ClusterStandIns`.
  [[nodiscard]] const std::string& rdma_obstacle() const { return rdma_obstacle_; }
  /// `scheduler` on a borrowed system, and otherwise `own_thread`.
  [[nodiscard]] actors::Placement placement() const;

 private:
  struct OwnSystem;

  void start_store(Parts& parts);
  Status await_disks(Parts& parts);
  Status start_cluster(Parts& parts);
  [[nodiscard]] Status check_room(const std::vector<std::uint64_t>& part_bytes) const;
  void open_offered(const Key& identity, const std::vector<std::uint64_t>& part_bytes,
                    const std::string& spec_text, const core::KeepAlive& keep_alive,
                    const std::function<void(std::optional<pb::OfferReply>)>& then);
  CacheTable::Cache make_cache(const Key& identity, const std::vector<std::uint64_t>& part_bytes,
                               const std::string& spec_text, core::CacheId id,
                               core::disk::Holdings& held);

  const config::Settings settings_;
  const core::cluster::NodeId id_;
  std::unique_ptr<OwnSystem> own_system_;
  caf::actor_system* system_;
  /// Copies may outlast the storage actor, if it dies.
  std::shared_ptr<core::PoolMemory> memory_;
  std::shared_ptr<core::Counters> counters_;

  /// A full log is two long chains, and storage is woken long before that.
  const std::shared_ptr<core::UseLog> uses_ = std::make_shared<core::UseLog>(2 * core::chain_items);
  std::shared_ptr<core::Copier> copier_;
  bool runs_short_calls_ = true;

  messages::StorageActor storage_;
  actors::StoreRoute store_;
  std::vector<messages::CopyStreamActor> lanes_;
  messages::WorkerActor completion_;
  messages::TickingActor timer_;
  messages::ServiceActor service_;
  std::mutex workers_mutex_;
  std::vector<messages::WorkerActor> workers_;
  std::unique_ptr<ClusterActors> cluster_;
  std::string rdma_obstacle_;
  /// Weak, so that its thread ends when it does.
  caf::actor_addr pool_warmer_;

  GpuActors gpu_actors_;
  std::optional<core::DirectSettings> direct_;

  actors::Providers extra_sources_;
  std::unique_ptr<CacheTable> caches_;
  /// Held until `cluster_` is set.
  std::mutex starting_mutex_;
};

}  // namespace kvactor::detail
