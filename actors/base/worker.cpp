#include "actors/base/actor.hpp"

namespace kvactor::actors {
namespace {

/// Calls functions where one that blocks harms no other actor: callers' callbacks, or the disk's
/// system calls.
class Worker final : public Actor<messages::WorkerActor> {
 public:
  Worker(caf::actor_config& config, const char* name) : Actor(config, name) {}

  static void on(const messages::Call& call) { call.function(); }
};

}  // namespace

messages::WorkerActor spawn_worker(caf::actor_system& system, Placement placement,
                                   const char* name) {
  return spawn<Worker>(system, placement, name);
}

}  // namespace kvactor::actors
