#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "actors/base/pool_lease.hpp"
#include "actors/base/send.hpp"
#include "actors/cluster/network.hpp"
#include "actors/spawn.hpp"
#include "actors/transfer/request.hpp"
#include "core/cluster/archive.hpp"
#include "core/cluster/known_pools.hpp"
#include "messages/cluster.hpp"

// What the actors of a node in a cluster share, and how each is started. Each is defined in the
// file of its name.

namespace kvactor::actors {

/// How often a node looks at its links within `timeouts.peer`. Beats are all that an idle node
/// does. With fewer of them, a node could be dropped for a pause of half that time.
constexpr int beats_per_timeout = 3;

struct Member {
  core::cluster::Profile profile;
  /// Empty for a node that joins whichever cluster it finds at the leader's address.
  std::string cluster;
  /// Tried in turn when the leader's address does not answer.
  std::vector<std::string> other_leaders;
  bool is_admin_client = false;
  /// See `core::cluster::Succession`. A leader that seeks the lead hands it to no other node.
  bool seeks_lead = false;
  /// `timeouts.peer`.
  Duration timeout{};
  /// The pool, or the staging of a node without one.
  std::shared_ptr<core::PoolMemory> memory;
  std::shared_ptr<core::Counters> counters;
  std::shared_ptr<core::Copier> copier;
  /// Empty in a build without CUDA. It is weak because letting go of the GPUs may wait for them.
  std::weak_ptr<core::Gpus> gpus;
  /// Any thread may call these three. The first gives a serialised `pb::Metrics`.
  std::function<std::string()> metrics;
  std::function<std::uint64_t()> fresh_id;
  std::function<void(const std::string&)> warn;

  messages::StorageActor storage;
  StoreRoute store;
  /// Every request to the leader, or through it, goes here.
  messages::LeaderPeer leader;
  /// The direct links to other hosts. Both are null in a cluster of one host.
  messages::LinkPoolActor links;
  std::shared_ptr<core::link::Streams> streams;
  std::shared_ptr<core::cluster::KnownPools> pools;
  std::shared_ptr<core::shared_index::Neighbours> neighbours;
  /// For opening caches and using the archive, which take too long for the scheduler.
  messages::ClusterWorkerActor worker;
  /// The disks that this node answers for. No removal is complete while one of them is away.
  std::vector<core::cluster::Disk> disks;
  /// One for the record on each of `Archive::own_disks`, any of which may hang.
  std::vector<messages::ClusterWorkerActor> disk_recorders;
  std::shared_ptr<core::cluster::Archive> archive;
  /// For letting go of neighbours' pools, which takes seconds if they are large.
  messages::WorkerActor unmapper;
  /// Work that may never end holds this. Shutdown then waits with a time limit, instead of joining
  /// threads.
  std::weak_ptr<void> busy;
  /// May be null.
  messages::ServiceActor service;

  [[nodiscard]] bool has_pool() const { return profile.pool_bytes != 0; }
  [[nodiscard]] std::shared_ptr<PoolLease> new_pool_lease() const {
    return std::make_shared<PoolLease>(storage, fresh_id());
  }
  /// Returns an id that no node has used before.
  [[nodiscard]] std::uint64_t random_id() const {
    return core::cluster::mix(profile.id, fresh_id());
  }
};
using MemberPointer = std::shared_ptr<const Member>;

/// What a cache's `Route` adds in a cluster.
struct ClusterRoute {
  MemberPointer member;
  messages::CachePointer cache;
  messages::MembershipActor membership;

  /// Addresses a request, through the leader, to this node.
  [[nodiscard]] pb::Context to_node(pb::Context context, core::cluster::NodeId node) const {
    return messages::addressed(std::move(context), cache->identity, node);
  }
  /// Addresses it to the node that keeps this chain for writers without a pool.
  [[nodiscard]] pb::Context to_home(pb::Context context, const core::Selection& chain) const {
    context = to_node(std::move(context), 0);
    context.mutable_address()->set_chain(digest_of(chain));
    return context;
  }
  [[nodiscard]] static std::uint64_t digest_of(const core::Selection& chain) {
    return core::cluster::mix(chain.last_key().high, chain.last_key().low);
  }
};

/// It tells `neighbours` for how long the node is sure to be a member.
messages::LeaderPeer spawn_leader_peer(caf::actor_system& system, Duration timeout,
                                       core::cluster::HostId host,
                                       std::shared_ptr<core::shared_index::Neighbours> neighbours);
messages::NodePeer spawn_node_peer(caf::actor_system& system, Duration timeout,
                                   core::cluster::HostId host);

messages::LeaderActor spawn_leader(caf::actor_system& system, MemberPointer member,
                                   messages::MembershipActor membership);

/// How a node opens and closes the caches that its leader names. Both run on the member's worker.
struct CacheControl {
  /// Any thread may call it: with the answer to the leader's offer, or with nothing if it is time
  /// to try again.
  using Opened = std::function<void(std::optional<pb::OfferReply>)>;

  std::function<void(const Key& identity, const std::vector<std::uint64_t>& parts,
                     const std::string& spec_text, Opened)>
      open;
  std::function<void(const Key& identity)> close;
};

/// A copy of a cache's route, for work that no caller has asked for. It keeps the actors running.
struct HeldRoute : core::KeepAliveToken {
  core::KeepAlive keep_alive;
  Route route;
};
/// Gives null if the cache is not open, or the node is shutting down. Any thread may call it.
using HoldRoute = std::function<std::shared_ptr<HeldRoute>(const Key& identity)>;

messages::ClusterWorkerActor spawn_cluster_worker(caf::actor_system& system, Placement placement,
                                                  const char* name,
                                                  std::shared_ptr<core::cluster::Archive> archive,
                                                  CacheControl control);

messages::MembershipActor spawn_membership(caf::actor_system& system, MemberPointer member,
                                           std::shared_ptr<Network> network,
                                           messages::LenderActor lender,
                                           messages::GrantorActor grantor,
                                           messages::DonorActor donor,
                                           messages::AdopterActor adopter);

messages::MemberLookupActor spawn_member_lookup(caf::actor_system& system, LookupSetup setup,
                                                MemberPointer member, const Key& identity,
                                                std::vector<std::uint64_t> part_bytes,
                                                std::string spec_text,
                                                core::cluster::History history,
                                                std::shared_ptr<messages::NeighbourReads> reads);

messages::LenderActor spawn_lender(caf::actor_system& system, MemberPointer member);

messages::GrantorActor spawn_grantor(caf::actor_system& system, MemberPointer member);

/// These two are for a node with a pool.
messages::DonorActor spawn_donor(caf::actor_system& system, MemberPointer member);
messages::AdopterActor spawn_adopter(caf::actor_system& system, MemberPointer member,
                                     HoldRoute hold_route);

/// Gets these items of a load from other nodes. Links may write to `buffers` unless that is null.
messages::BorrowerActor spawn_borrower(const TransferRequest& request,
                                       std::vector<core::Item> items,
                                       std::shared_ptr<core::BufferAccess> buffers);

}  // namespace kvactor::actors
