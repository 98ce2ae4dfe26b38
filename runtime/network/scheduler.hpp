#pragma once

#include <caf/fwd.hpp>
#include <caf/io/fwd.hpp>

namespace kvactor::detail {

/// Gives the system a scheduler with one queue, whose threads sleep while it is empty. CAF's
/// default polls while it is idle, and its other one wakes a thread for every turn.
void load_scheduler(caf::actor_system_config& config);

/// For the multiplexer's thread, when a message arrives: it takes the next few turns that it causes
/// itself, between its other work.
void offer_turns(caf::io::network::multiplexer& multiplexer);

}  // namespace kvactor::detail
