#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "backends/transport/host_folder.hpp"
#include "core/shared_index/neighbours.hpp"

// How a node gets the memfds of a neighbour's pool and index.
//
// A node keeps that connection open until it has unmapped the pool, and no child of either process
// inherits it. So when the owner sees it closed, nobody can use that mapping any more, in whichever
// namespace the process was. When the other end sees it closed, the owner has gone.

namespace kvactor::backends::net {

std::string pool_socket_name(core::cluster::NodeId node);

/// Is called on the poll loop's thread, before a mapping is sent and when it has been closed.
using MappingChanged = std::function<void(std::uint64_t mapping, bool is_open)>;

/// Gives the pool, and a read-only descriptor of its index, to each process of this user that
/// connects. Requires a pool with an index.
Result<std::shared_ptr<ConnectionHandler>> make_pool_sender(PollLoop& poll_loop,
                                                            const core::PoolMemory& pool,
                                                            MappingChanged changed);

/// Maps the pool of `owner`. Call it on the poll loop's thread. A failure is `unreachable`, unless
/// the mapping is refused.
void fetch_pool(PollLoop& poll_loop, const HostFolder& folder, core::cluster::NodeId owner,
                bool is_writable, Clock::time_point deadline,
                std::function<void(Result<core::shared_index::MappedPool>)> then);

}  // namespace kvactor::backends::net
