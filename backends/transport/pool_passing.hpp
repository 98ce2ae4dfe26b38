#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backends/transport/host_folder.hpp"
#include "core/devices/host.hpp"

// How a node gets the memfd of a neighbour's pool.

namespace kvactor::backends::net {

std::string pool_socket_name(core::cluster::NodeId node);

/// Gives a read-only descriptor of the pool to each process of this user that connects.
Result<std::shared_ptr<ConnectionHandler>> make_pool_sender(int pool);

/// Maps the pool of `owner`. Call it on the poll loop's thread. A failure is `unreachable`, unless
/// the mapping is refused.
void fetch_pool(PollLoop& poll_loop, const HostFolder& folder, core::cluster::NodeId owner,
                Clock::time_point deadline,
                std::function<void(Result<std::shared_ptr<core::PoolMemory>>)> then);

}  // namespace kvactor::backends::net
