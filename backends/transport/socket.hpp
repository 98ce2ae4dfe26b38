#pragma once

#include <optional>

#include "backends/transport/endpoint.hpp"

// Non-blocking sockets. A call that returns nothing leaves the cause in `errno`.

namespace kvactor::backends::net {

/// Binds without listening. Another node can still listen on that port.
Descriptor bind_socket(const Endpoint& endpoint);
Descriptor listen_on(const Endpoint& endpoint);
Descriptor accept_from(const Descriptor& listening);

/// The socket turns writable when the attempt ends, and `connect_error` then says how.
Descriptor start_connecting(const Endpoint& endpoint);
int connect_error(const Descriptor& socket);

/// Makes closing the socket reset its connection, so that the kernel lets go of lent pages at once,
/// and makes an idle connection fail within a minute when the other host is gone.
void prepare_for_blocks(int socket);

/// This host's address on the route to `endpoint`. It sends nothing.
std::optional<Endpoint> source_towards(const Endpoint& endpoint);

/// Whether the other end of a Unix socket runs as this user.
bool is_peer_this_user(const Descriptor& socket);

}  // namespace kvactor::backends::net
