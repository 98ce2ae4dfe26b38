#include "backends/transport/socket.hpp"

#include <cerrno>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

namespace kvactor::backends::net {
namespace {

constexpr int flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

void set(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

Descriptor open_stream(const Endpoint& endpoint) {
  Descriptor socket([&] { return ::socket(endpoint.family(), SOCK_STREAM | flags, 0); });
  // Accepted sockets inherit it.
  if (socket && endpoint.family() != AF_UNIX) set(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

}  // namespace

Descriptor bind_socket(const Endpoint& endpoint) {
  Descriptor socket = open_stream(endpoint);
  if (!socket) return {};
  set(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (endpoint.family() == AF_INET6) set(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(socket.get(), endpoint.get(), endpoint.size_bytes()) != 0) return {};
  return socket;
}

Descriptor listen_on(const Endpoint& endpoint) {
  Descriptor socket = bind_socket(endpoint);
  if (!socket || listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
}

Descriptor accept_from(const Descriptor& listening) {
  return Descriptor([&] { return accept4(listening.get(), nullptr, nullptr, flags); });
}

Descriptor start_connecting(const Endpoint& endpoint) {
  Descriptor socket = open_stream(endpoint);
  if (!socket) return {};
  if (connect(socket.get(), endpoint.get(), endpoint.size_bytes()) != 0 && errno != EINPROGRESS) {
    return {};
  }
  return socket;
}

int connect_error(const Descriptor& socket) {
  int error = 0;
  socklen_t size_bytes = sizeof error;
  return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size_bytes) == 0 ? error : errno;
}

void prepare_for_blocks(int socket) {
  const linger reset{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  set(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set(socket, IPPROTO_TCP, TCP_KEEPCNT, 4);
}

std::optional<Endpoint> source_towards(const Endpoint& endpoint) {
  const Descriptor socket([&] { return ::socket(endpoint.family(), SOCK_DGRAM | flags, 0); });
  if (!socket || connect(socket.get(), endpoint.get(), endpoint.size_bytes()) != 0) {
    return std::nullopt;
  }
  return Endpoint::of(socket);
}

bool is_peer_this_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size_bytes = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size_bytes) == 0 &&
         peer.uid == geteuid();
}

}  // namespace kvactor::backends::net
