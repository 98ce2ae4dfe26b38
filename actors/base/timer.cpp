#include "actors/base/actor.hpp"

namespace kvactor::actors {
namespace {

/// Ends operations at their deadlines. It does nothing else, so it is never behind.
class Timer final : public Actor<messages::TickingActor> {
 public:
  Timer(caf::actor_config& config, std::function<void()> on_tick)
      : Actor(config, "timer"), on_tick_(std::move(on_tick)) {}

  void on(messages::Tick) { on_tick_(); }

 private:
  void on_exit() override { on_tick_ = nullptr; }

  std::function<void()> on_tick_;
};

}  // namespace

messages::TickingActor spawn_timer(caf::actor_system& system, std::function<void()> on_tick) {
  return spawn<Timer>(system, Placement::scheduler, std::move(on_tick));
}

}  // namespace kvactor::actors
