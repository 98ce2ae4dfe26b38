#pragma once

#include <system_error>
#include <utility>

#include <caf/actor_system.hpp>
#include <caf/detail/private_thread.hpp>
#include <caf/event_based_actor.hpp>

namespace kvactor::actors {

/// What is thrown when the system has refused a thread.
inline std::system_error no_thread(std::error_code cause) {
  return {cause, "cannot start a thread (ulimit -u, or the container's limit on processes)"};
}

/// The base of an actor that may get a thread of its own. If that thread cannot be started, `spawn`
/// throws and the actor is destroyed. CAF alone would keep it, and wait for it at shutdown.
class Detachable : public caf::event_based_actor {
 public:
  using event_based_actor::event_based_actor;

  void launch(caf::execution_unit* host, bool is_lazy, bool is_hidden) override {
    try {
      event_based_actor::launch(host, is_lazy, is_hidden);
    } catch (const std::system_error& error) {
      // CAF has counted the thread, and has given it a reference to this actor.
      delete std::exchange(private_thread_, nullptr);
      unsetf(caf::abstract_actor::is_detached_flag);
      home_system().dec_detached_threads();
      caf::intrusive_ptr_release(ctrl());
      throw no_thread(error.code());
    }
  }
};

}  // namespace kvactor::actors
