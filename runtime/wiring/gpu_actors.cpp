#include "runtime/wiring/gpu_actors.hpp"

#include <vector>

#include "actors/base/send.hpp"
#include "backends/process/signals.hpp"

namespace kvactor::detail {

void GpuActors::start(caf::actor_system& system, actors::Placement placement,
                      std::shared_ptr<core::Gpus> gpus) {
  system_ = &system;
  placement_ = placement;
  gpus_ = std::move(gpus);
}

messages::GpuStreamActor GpuActors::stream(std::int16_t gpu, core::Direction direction) {
  const std::lock_guard lock(mutex_);
  messages::GpuStreamActor& actor = streams_[{gpu, direction}];
  if (actor) return actor;
  const backends::SignalsBlocked blocked;
  if (!pool_pinner_) pool_pinner_ = actors::spawn_pool_pinner(*system_, placement_, gpus_);
  return actor = actors::spawn_gpu_stream(*system_, placement_, gpus_->open_stream(gpu, direction));
}

messages::DirectQueueActor GpuActors::direct_queue(const core::DirectSettings& settings,
                                                   std::int16_t gpu) {
  const std::lock_guard lock(mutex_);
  messages::DirectQueueActor& queue = direct_queues_[gpu];
  if (queue) return queue;
  const backends::SignalsBlocked blocked;
  std::vector<messages::DirectReaderActor> readers;
  for (auto& device : gpus_->open_direct_readers(gpu, settings)) {
    readers.push_back(actors::spawn_direct_reader(*system_, placement_, std::move(device)));
  }
  return queue = actors::spawn_direct_queue(*system_, settings, std::move(readers));
}

void GpuActors::stop() {
  for (const auto& [which, actor] : std::exchange(streams_, {})) actors::tell_to_exit(actor);
  for (const auto& [gpu, queue] : std::exchange(direct_queues_, {})) actors::tell_to_exit(queue);
  // Unpinning may wait for all of the engine's kernels. With the GPUs released first, the pinner is
  // their last owner, and unpins on its own thread.
  gpus_ = nullptr;
  actors::tell_to_exit(std::exchange(pool_pinner_, nullptr));
}

}  // namespace kvactor::detail
