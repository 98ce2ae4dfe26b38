#include "app/process/loopback.hpp"

#include <stdexcept>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/transport/socket.hpp"

namespace kvactor::app {
namespace {

namespace net = backends::net;

net::Endpoint loopback(std::uint16_t port) {
  return net::resolve(net::make_address("127.0.0.1", port))->at(0);
}

}  // namespace

std::uint16_t free_loopback_port() {
  const backends::Descriptor probe = net::bind_socket(loopback(0));
  if (!probe) throw std::runtime_error("there is no free loopback port");
  return net::Endpoint::of(probe).port();
}

int connect_to_loopback(std::uint16_t port) {
  const net::Endpoint address = loopback(port);
  const int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(connection, address.get(), address.size_bytes()) != 0) {
    close(connection);
    return -1;
  }
  const int on = 1;
  setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const timeval timeout{.tv_sec = 120, .tv_usec = 0};
  setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  return connection;
}

}  // namespace kvactor::app
