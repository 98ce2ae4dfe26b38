#include "actors/base/actor.hpp"

namespace kvactor::actors {
namespace {

/// Ends operations at their deadlines. It does nothing else, so it is never behind.
class Timer final : public Actor<messages::TickingActor> {
 public:
  Timer(caf::actor_config& config, std::function<void()> on_tick)
      : Actor(config, "timer"), on_tick_(std::move(on_tick)) {}

 private:
  behavior_type make_behavior() override {
    return {[this](messages::Tick) { on_tick_(); }};
  }

  void on_exit() override { on_tick_ = nullptr; }

  std::function<void()> on_tick_;
};

}  // namespace

messages::TickingActor spawn_timer(caf::actor_system& system, std::function<void()> on_tick) {
  return system.spawn<Timer>(std::move(on_tick));
}

void set_timer(const messages::TickingActor& timer, core::Time when) {
  timer->home_system().clock().schedule_message(
      when, caf::actor_cast<caf::strong_actor_ptr>(timer),
      caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, messages::Tick{}));
}

}  // namespace kvactor::actors
