#pragma once

#include <array>
#include <cerrno>
#include <string>

#include <poll.h>

#include "backends/transport/socket.hpp"

// Plain sockets on loopback, for the other end of a test.

namespace kvactor::test {

inline void wait_until_ready(int descriptor, short events = POLLIN) {
  pollfd polled{descriptor, events, 0};
  poll(&polled, 1, -1);
}

/// Takes connections into its backlog, and does nothing else by itself.
struct PlainPort {
  backends::Descriptor socket =
      backends::net::listen_on(backends::net::resolve("127.0.0.1:0")->front());
  std::string address =
      backends::net::make_address("127.0.0.1", backends::net::Endpoint::of(socket).port());

  [[nodiscard]] backends::Descriptor accept() const {
    wait_until_ready(socket.get());
    return backends::net::accept_from(socket);
  }
};

inline backends::Descriptor plain_connection(const std::string& address) {
  auto socket = backends::net::start_connecting(backends::net::resolve(address)->front());
  if (socket) wait_until_ready(socket.get(), POLLOUT);
  return socket;
}

inline void say(const backends::Descriptor& socket, const std::string& text) {
  send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

inline bool is_hung_up(const backends::Descriptor& socket) {
  std::array<char, 4096> ignored{};
  const ssize_t got = recv(socket.get(), ignored.data(), ignored.size(), 0);
  return got == 0 || (got < 0 && errno != EAGAIN);
}

}  // namespace kvactor::test
