#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <sys/socket.h>

#include "backends/file/posix_file.hpp"
#include "kvactor/result.hpp"

// An address is text, HOST:PORT. An endpoint is what a socket takes.

namespace kvactor::backends::net {

class Endpoint {
 public:
  Endpoint() = default;
  Endpoint(const sockaddr* address, socklen_t size_bytes);
  /// A Unix socket in a folder. It is reached through the folder's descriptor, since the path may
  /// be too long for a socket address.
  Endpoint(std::shared_ptr<const Descriptor> folder, const std::string& name);

  /// The endpoint that a socket is bound to.
  static Endpoint of(const Descriptor& socket);
  static Endpoint of(int socket);
  /// The endpoint that a socket is connected to.
  static Endpoint peer_of(int socket);

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size_bytes() const { return size_bytes_; }
  [[nodiscard]] int family() const { return storage_.ss_family; }

  /// Numeric, and without brackets.
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::uint16_t port() const;
  /// HOST:PORT, in which an IPv4 address that is mapped into IPv6 appears as IPv4.
  [[nodiscard]] std::string address() const;
  [[nodiscard]] bool is_wildcard() const;
  [[nodiscard]] bool is_loopback() const;

 private:
  sockaddr_storage storage_{};
  socklen_t size_bytes_ = 0;
  std::shared_ptr<const Descriptor> folder_;
};

std::string make_address(const std::string& host, std::uint16_t port);
/// An IPv6 address comes without its brackets.
std::string host_of(const std::string& address);
/// Gives 0 if the address has no valid port.
std::uint16_t port_of(const std::string& address);

/// Whether `resolve` answers without a lookup.
bool is_numeric(const std::string& address);
/// Whether the host is `localhost` or a numeric loopback address. It looks nothing up.
bool is_loopback(const std::string& address);
/// Whether the host is a numeric address that stands for every interface.
bool is_wildcard(const std::string& address);
/// Gives at least one endpoint, or `unreachable`. It blocks for as long as the system's resolver
/// takes.
Result<std::vector<Endpoint>> resolve(const std::string& address);

}  // namespace kvactor::backends::net
