#pragma once

#include <caf/fwd.hpp>

#include "core/cluster/node.hpp"
#include "kvactor/units.hpp"

namespace kvactor::detail {

/// Sets a system up for remote actors. It opens no socket.
void load_middleman(caf::actor_system_config& config, core::cluster::NodeId node,
                    Duration peer_timeout);

}  // namespace kvactor::detail
