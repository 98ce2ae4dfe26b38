#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "actors/store/setup.hpp"
#include "actors/transfer/providers.hpp"
#include "core/eviction/use_log.hpp"
#include "core/observe/counters.hpp"
#include "core/shared_index/view.hpp"
#include "messages/interfaces.hpp"

namespace kvactor::actors {

struct ClusterRoute;

/// The actors that one cache's operations talk to, and the sources and sinks of its transfers.
struct Route {
  caf::actor_system* system = nullptr;
  core::CacheId cache = 0;
  Key identity;
  messages::MetaLookupActor meta_lookup;
  messages::SessionActor session;
  messages::StorageActor storage;
  std::vector<messages::CopyStreamActor> lanes;
  /// Gives a GPU's copy stream, and starts it on first use.
  std::function<messages::GpuStreamActor(std::int16_t gpu, core::Direction)> gpu_stream;
  /// This node's pool. Its memory is null if the node has none.
  core::shared_index::MappedPool pool;
  std::shared_ptr<core::UseLog> uses;
  /// What small loads copy with, on their callers' threads.
  std::shared_ptr<core::Copier> copier;
  /// Whether callers may lend their threads to an actor. A test picks every turn itself.
  bool borrows_threads = false;
  /// False in tests that take the way of long calls with short ones.
  bool runs_short_calls = true;
  bool has_disk = false;
  std::uint64_t pool_bytes = 0;
  core::Counters* counters = nullptr;
  StoreRoute store{};
  Providers sources{};
  Providers sinks{};
  /// Null outside a cluster.
  std::shared_ptr<const ClusterRoute> cluster{};

  /// Whether this node has no pool, so that other nodes keep what it saves.
  [[nodiscard]] bool deposits() const { return cluster && pool_bytes == 0; }
  /// How many links one load or save may take to one node. Each keeps a core busy at both ends.
  [[nodiscard]] std::size_t links_per_transfer() const;
  /// What the shared indexes on this host say about the cache, for a call of this epoch.
  [[nodiscard]] core::shared_index::View view(std::uint64_t epoch, core::Time now) const;
};

}  // namespace kvactor::actors
