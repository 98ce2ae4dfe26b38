#include "actors/actor.hpp"

namespace kvactor::actors {
namespace {

/// Runs callers' callbacks, where one that blocks or throws harms no other actor.
class Completion final : public Actor<messages::CompletionActor> {
 public:
  explicit Completion(caf::actor_config& config) : Actor(config, "completion") {}

 private:
  behavior_type make_behavior() override {
    return {[](const messages::Call& call) { call.function(); }};
  }
};

}  // namespace

messages::CompletionActor spawn_completion(caf::actor_system& system, Placement placement) {
  return spawn<Completion>(system, placement);
}

}  // namespace kvactor::actors
