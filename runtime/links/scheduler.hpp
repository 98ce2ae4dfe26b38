#pragma once

#include <functional>

#include <caf/fwd.hpp>
#include <caf/io/fwd.hpp>

namespace kvactor::detail {

/// Gives the system a scheduler with one queue, whose threads sleep while it is empty. CAF's
/// default polls while it is idle, and its other one wakes a thread for every turn.
void load_scheduler(caf::actor_system_config& config);

/// Runs the `start` of one of the system's modules. CAF cannot unwind a system that is half
/// started, so if `start` is refused a thread, this only notes it, and skips the modules that
/// follow.
void start_module(caf::actor_system& system, const std::function<void()>& start);

/// Throws if a module was refused a thread. The system is then fit only to be destroyed.
void throw_unless_started(caf::actor_system& system);

/// The multiplexer's thread calls this when a message arrives. That thread then runs the next few
/// actor turns that the message causes, between its other work, and saves waking a worker.
void offer_turns(caf::io::network::multiplexer& multiplexer);

}  // namespace kvactor::detail
