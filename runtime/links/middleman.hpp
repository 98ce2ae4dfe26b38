#pragma once

#include <caf/fwd.hpp>

#include "core/cluster/node.hpp"
#include "kvactor/units.hpp"

namespace kvactor::detail {

/// CAF's name for a node whose system `load_middleman` has configured.
caf::node_id caf_node_of(core::cluster::NodeId node);

/// The actor that carries messages to and from other nodes.
caf::actor basp_broker_of(caf::actor_system& system);

/// `timeouts.peer`, capped so that adding it to a time cannot overflow.
Duration link_timeout(Duration peer_timeout);

/// Sets a system up for remote actors. It opens no socket.
void load_middleman(caf::actor_system_config& config, core::cluster::NodeId node,
                    Duration peer_timeout);

}  // namespace kvactor::detail
