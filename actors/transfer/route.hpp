#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "actors/transfer/providers.hpp"
#include "core/observe/counters.hpp"
#include "messages/interfaces.hpp"

namespace kvactor::actors {

struct ClusterRoute;

/// The actors that one cache's operations talk to, and the sources and sinks of its transfers.
struct Route {
  caf::actor_system* system = nullptr;
  core::CacheId cache = 0;
  messages::MetaLookupActor meta_lookup;
  messages::SessionActor session;
  messages::StorageActor storage;
  std::vector<messages::CopyStreamActor> lanes;
  /// Gives a GPU's copy stream, and starts it on first use.
  std::function<messages::GpuStreamActor(std::int16_t gpu, core::Direction)> gpu_stream;
  /// Whether callers may lend their threads to an actor. A test picks every turn itself.
  bool borrows_threads = false;
  bool has_disk = false;
  std::uint64_t pool_bytes = 0;
  core::Counters* counters = nullptr;
  Providers sources{};
  Providers sinks{};
  /// Null outside a cluster.
  std::shared_ptr<const ClusterRoute> cluster{};

  /// Whether this node has no pool, so that other nodes keep what it saves.
  [[nodiscard]] bool deposits() const { return cluster && pool_bytes == 0; }
};

}  // namespace kvactor::actors
