#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "actors/transfer/route.hpp"
#include "core/admission/deadlines.hpp"
#include "core/cluster/node.hpp"
#include "core/copy/buffer_map.hpp"
#include "core/devices/numa.hpp"
#include "core/model/selection.hpp"
#include "kvactor/report.hpp"

namespace kvactor::actors {

/// The operation that a transfer works for. Any thread may call it.
class TransferOwner : public messages::Interruptible {
 public:
  [[nodiscard]] virtual pb::Context context() const = 0;
  /// A number that the node has not used before.
  virtual std::uint64_t fresh_id() = 0;

  /// See `core::LayerProgress::advance`. `so_far` names the first block that is known to have
  /// failed.
  virtual void announce_layers(std::uint32_t layers, const Status& so_far, std::size_t device,
                               std::shared_ptr<const core::GpuEvent> event) = 0;
  /// Whether the caller has ever waited for a layer, or asked about one.
  [[nodiscard]] virtual bool has_asked_for_layers() const = 0;
  /// Announces no layer from now on, so that blocks can be copied again. Returns false, and changes
  /// nothing, if one has been announced already.
  virtual bool withhold_layers() = 0;
  /// A request has gone out on a link. `look` makes that link read its stream now, and the link
  /// drops the token when it has. It must not outlive the transfer's `KeepAlive`.
  using Look = std::function<void(std::shared_ptr<void> token)>;
  virtual void awaits_link(Look /*look*/) {}
  /// Completes the operation. Nothing touches its buffers any more.
  virtual void deliver(Result<Report> result) = 0;
};

/// One load, prefetch, save or write.
struct TransferRequest {
  /// Keeps the actors of `route` running, and counts against a limit, for as long as any of them
  /// has a message from this transfer.
  core::KeepAlive keep_alive;
  const Route* route = nullptr;
  std::shared_ptr<TransferOwner> owner;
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
  /// The NUMA node of the buffers' first GPU, near which a save asks for slots.
  std::optional<core::NumaNode> numa_node{};
  /// How many of the CPU lanes it may use.
  std::size_t max_lanes = SIZE_MAX;
  /// If set, these take the place of the route's sources or sinks.
  std::shared_ptr<const Providers> providers{};
  /// A load that moves parts here from another node is neither a hit nor a use of them.
  bool is_move = false;
};

/// Starts a transfer actor, which touches nothing until `after` has passed. The function that it
/// returns tells the actor that its owner is interrupted.
std::shared_ptr<const std::function<void()>> start_transfer(TransferRequest request,
                                                            core::GpuEvents after);

}  // namespace kvactor::actors
