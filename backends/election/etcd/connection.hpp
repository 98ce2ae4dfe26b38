#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "backends/election/etcd/socket.hpp"
#include "backends/election/etcd/trust.hpp"

namespace kvactor::backends::etcd {

/// A stream of bytes to a server: plain, or with a `trust`, TLS to a server that has proved its
/// name or IP address. Every call may throw a `Failure`, after which it is of no use.
class Connection {
 public:
  Connection(const std::string& host, const addrinfo& found, const Trust& trust,
             const Patience& patience);

  void send(std::string_view bytes, const Patience& patience);
  /// Returns 0 once the other end has closed.
  std::size_t receive(std::span<char> buffer, const Patience& patience);
  [[nodiscard]] bool is_idle() const { return socket_.is_idle(); }

 private:
  /// Repeats an OpenSSL call until it has the bytes it needs. Returns 0 if they never come.
  template <class Call>
  int drive(Call call, const Patience& patience);
  void send_pending(const Patience& patience);

  Socket socket_;
  /// It works on memory, since OpenSSL's own writes to a socket can raise SIGPIPE.
  std::unique_ptr<SSL, void (*)(SSL*)> tls_;
};

}  // namespace kvactor::backends::etcd
