#include "actors/actor.hpp"

namespace kvactor::actors {
namespace {

/// Faults the pool in ahead of the first saves, which would otherwise run at a tenth of the speed.
class PoolWarmer final : public Actor<messages::TickingActor> {
 public:
  PoolWarmer(caf::actor_config& config, std::shared_ptr<core::PoolMemory> memory)
      : Actor(config, "pool_warmer"), memory_(std::move(memory)) {}

 private:
  behavior_type make_behavior() override {
    tick_soon();
    return {[this](messages::Tick) {
      ticked();
      if (memory_->fault_in_next()) {
        tick_soon();
      } else {
        quit();
      }
    }};
  }

  std::shared_ptr<core::PoolMemory> memory_;
};

}  // namespace

messages::TickingActor spawn_pool_warmer(caf::actor_system& system, Placement placement,
                                         std::shared_ptr<core::PoolMemory> memory) {
  return spawn<PoolWarmer>(system, placement, std::move(memory));
}

}  // namespace kvactor::actors
