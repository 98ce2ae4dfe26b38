#pragma once

#include <optional>

#include "backends/transport/endpoint.hpp"

// Non-blocking sockets. An empty answer leaves its cause in `errno`.

namespace kvactor::backends::net {

/// Bound, but not listening, which keeps no other node from the port.
Descriptor bind_socket(const Endpoint& endpoint);
Descriptor listen_on(const Endpoint& endpoint);
Descriptor accept_from(const Descriptor& listening);

/// The socket turns writable when the attempt ends, and `connect_error` then says how.
Descriptor start_connecting(const Endpoint& endpoint);
int connect_error(const Descriptor& socket);

/// The address of this host that the route there starts from. It sends nothing.
std::optional<Endpoint> source_towards(const Endpoint& endpoint);

/// For a Unix socket.
bool is_peer_this_user(const Descriptor& socket);

}  // namespace kvactor::backends::net
