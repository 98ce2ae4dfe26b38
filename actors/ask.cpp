#include "actors/ask.hpp"

#include <caf/actor_system.hpp>
#include <caf/make_actor.hpp>
#include <caf/monitorable_actor.hpp>

#include "actors/unanswered.hpp"

namespace kvactor::actors {
namespace {

/// The sender of one request. It has no mailbox and is never scheduled.
class Asker final : public caf::monitorable_actor {
 public:
  Asker(caf::actor_config& config, Then then) : monitorable_actor(config), then_(std::move(then)) {}
  Asker(const Asker&) = delete;
  Asker& operator=(const Asker&) = delete;
  ~Asker() override {
    if (then_) then_(unanswered<pb::Outcome>());
  }

  using monitorable_actor::enqueue;
  void enqueue(caf::mailbox_element_ptr answer, caf::execution_unit* /*host*/) override {
    const auto& content = answer->content();
    if (then_ && content.match_elements<pb::Outcome>()) {
      std::exchange(then_, {})(content.get_as<pb::Outcome>(0));
    }
  }

 private:
  Then then_;
};

}  // namespace

void ask_unchecked(const caf::strong_actor_ptr& receiver, caf::message request, Then then) {
  caf::actor_system& system = *receiver->home_system;
  caf::actor_config config;
  auto asker = caf::make_actor<Asker, caf::strong_actor_ptr>(system.next_actor_id(), system.node(),
                                                             &system, config, std::move(then));
  receiver->enqueue(std::move(asker), ++caf::make_message_id(), std::move(request), nullptr);
}

}  // namespace kvactor::actors
