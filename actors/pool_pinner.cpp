#include "actors/base/actor.hpp"
#include "core/devices/gpu.hpp"

namespace kvactor::actors {
namespace {

/// Pins pools for the GPUs while the engine is serving. It pauses after each piece, since the
/// engine's own CUDA calls wait for as long as the driver pins. It also outlasts the node's hold on
/// the GPUs, so that unpinning happens on its thread.
class PoolPinner final : public Actor<messages::TickingActor> {
 public:
  PoolPinner(caf::actor_config& config, std::shared_ptr<core::Gpus> gpus)
      : Actor(config, "pool_pinner"), gpus_(std::move(gpus)) {}

  void on(messages::Tick) {
    const core::Time began = now();
    // During a pause, the tick that ends it is on its way.
    if (began < paused_until_ || !gpus_->pin_next()) return;
    paused_until_ = now() + core::pause_after_pinning(now() - began);
    tick_at(paused_until_);
  }

 private:
  void on_start() override {
    gpus_->when_more_to_pin([self = handle()] { tell(self, messages::Tick{}); });
    tick_soon();
  }

  void on_exit() override {
    if (gpus_) std::exchange(gpus_, nullptr)->when_more_to_pin(nullptr);
  }

  std::shared_ptr<core::Gpus> gpus_;
  core::Time paused_until_ = core::Time::min();
};

}  // namespace

messages::TickingActor spawn_pool_pinner(caf::actor_system& system, Placement placement,
                                         std::shared_ptr<core::Gpus> gpus) {
  return spawn<PoolPinner>(system, placement, std::move(gpus));
}

}  // namespace kvactor::actors
