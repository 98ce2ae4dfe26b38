#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "actors/sources/gds/direct.hpp"
#include "actors/spawn.hpp"

namespace kvactor::detail {

/// The actors that drive a node's GPUs. Each is started when a call first needs it.
class GpuActors {
 public:
  /// `gpus` is null in a build without CUDA.
  void start(caf::actor_system& system, actors::Placement placement,
             std::shared_ptr<core::Gpus> gpus);

  // From `start` until `stop`, any thread may call these.
  [[nodiscard]] const std::shared_ptr<core::Gpus>& gpus() const { return gpus_; }
  messages::GpuStreamActor stream(std::int16_t gpu, core::Direction direction);
  messages::DirectQueueActor direct_queue(const core::DirectSettings& settings, std::int16_t gpu);

  /// Tells every actor to end, without waiting.
  void stop();

 private:
  caf::actor_system* system_ = nullptr;
  actors::Placement placement_{};
  std::shared_ptr<core::Gpus> gpus_;
  std::mutex mutex_;
  messages::TickingActor pool_pinner_;
  std::map<std::pair<std::int16_t, core::Direction>, messages::GpuStreamActor> streams_;
  std::map<std::int16_t, messages::DirectQueueActor> direct_queues_;
};

}  // namespace kvactor::detail
