#pragma once

#include <caf/fwd.hpp>

namespace kvactor::messages {

/// Tells a system of the messages that cross nodes.
void add_remote_types(caf::actor_system_config& config);

}  // namespace kvactor::messages
