#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "actors/transfer/providers.hpp"
#include "core/admission/deadlines.hpp"
#include "core/cluster/node.hpp"
#include "core/copy/buffer_map.hpp"
#include "core/model/selection.hpp"
#include "core/observe/counters.hpp"
#include "kvactor/report.hpp"
#include "messages/interfaces.hpp"

namespace kvactor::actors {

struct ClusterRoute;

/// The actors that one cache's operations talk to.
struct Route {
  caf::actor_system* system = nullptr;
  core::CacheId cache = 0;
  messages::MetaLookupActor meta_lookup;
  messages::SessionActor session;
  messages::StorageActor storage;
  std::vector<messages::CopyStreamActor> lanes;
  /// Starts the actor on first use.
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

  /// Whether its saves are kept by other nodes.
  [[nodiscard]] bool deposits() const { return cluster && pool_bytes == 0; }
};

/// The operation that a transfer works for. Any thread may call it.
class Client : public messages::Interruptible {
 public:
  [[nodiscard]] virtual pb::Context context() const = 0;
  /// A number that the node has not used before.
  virtual std::uint64_t fresh_id() = 0;

  /// See `core::LayerProgress::advance`; the sources are the buffers' devices. `so_far` has the
  /// first block that is known to have failed.
  virtual void announce_layers(std::uint32_t layers, const Status& so_far, std::size_t source,
                               std::shared_ptr<const core::GpuEvent> event) = 0;
  /// The buffers are released.
  virtual void deliver(Result<Report> result) = 0;
};

/// One load, prefetch, save or write.
struct Order {
  /// Keeps the actors of `route` running, and counts against a limit, for as long as any of them
  /// has a message from this transfer.
  core::KeepAlive keep_alive;
  const Route* route = nullptr;
  std::shared_ptr<Client> client;
  core::Direction direction = core::Direction::load;
  std::shared_ptr<const core::Selection> selection;
  /// Null for a prefetch.
  std::shared_ptr<const core::BufferMap> buffers;
  std::uint64_t epoch = 0;
  core::Time deadline;
  bool may_wait = true;
  /// For a write, its session. A save makes its own.
  std::optional<core::WriteId> session;
  /// The node that has the session, if that is another.
  core::cluster::NodeId root = 0;
  /// For each of the buffers' devices its copy stream, or null for the CPU.
  std::vector<messages::GpuStreamActor> gpu_streams;
  /// If set, the copy stream that watches the caller's events.
  messages::GpuStreamActor fence_stream;
  /// See `detail::CacheState` for both.
  std::size_t max_lanes = SIZE_MAX;
  std::shared_ptr<const Providers> providers{};
};

/// Starts a transfer actor, which touches nothing until `after` has passed. The function that it
/// returns tells it that the client is interrupted.
std::shared_ptr<const std::function<void()>> start_transfer(Order order, core::GpuEvents after);

/// Tells eviction of the chain that a write is about to add to.
void report_chain(const Route& route, const pb::Context& context, const core::Selection& selection,
                  core::OperationId claimant, core::KeepAlive keep_alive);
/// Tells eviction of a request, once its blocks are stored.
void report_served(const Route& route, const pb::Context& context, const core::Selection& selection,
                   std::size_t known_blocks, core::KeepAlive keep_alive);

}  // namespace kvactor::actors
