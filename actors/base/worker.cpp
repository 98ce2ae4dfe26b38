#include "actors/base/actor.hpp"

namespace kvactor::actors {
namespace {

/// Does work that may block on a thread of its own, where it holds up no other actor.
class Worker final : public Actor<messages::WorkerActor> {
 public:
  Worker(caf::actor_config& config, const char* name) : Actor(config, name) {}

  static void on(const messages::BlockingCall& call) { call.function(); }
  static void on(messages::Discard& order) { order.object = nullptr; }
};

}  // namespace

messages::WorkerActor spawn_worker(caf::actor_system& system, Placement placement,
                                   const char* name) {
  return spawn<Worker>(system, placement, name);
}

}  // namespace kvactor::actors
