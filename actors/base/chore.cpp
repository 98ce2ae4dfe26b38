#include "actors/base/actor.hpp"

namespace kvactor::actors {
namespace {

/// Does a long job in the background, one step for each message, so that it can be stopped.
class Chore final : public Actor<messages::TickingActor> {
 public:
  Chore(caf::actor_config& config, const char* name, std::function<bool()> step)
      : Actor(config, name), step_(std::move(step)) {}

  void on(messages::Tick) {
    if (step_()) {
      tick_soon();
    } else {
      quit();
    }
  }

 private:
  void on_start() override { tick_soon(); }

  /// What the step has captured is destroyed on this thread too.
  void on_exit() override { step_ = nullptr; }

  std::function<bool()> step_;
};

}  // namespace

messages::TickingActor spawn_chore(caf::actor_system& system, Placement placement, const char* name,
                                   std::function<bool()> step) {
  return spawn<Chore>(system, placement, name, std::move(step));
}

}  // namespace kvactor::actors
