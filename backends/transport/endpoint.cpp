#include "backends/transport/endpoint.hpp"

#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include "backends/file/small_files.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::net {
namespace {

Result<std::vector<Endpoint>> look_up(const std::string& address, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  const std::string host = host_of(address);
  addrinfo* first = nullptr;
  const int error =
      getaddrinfo(host.c_str(), std::to_string(port_of(address)).c_str(), &hints, &first);
  if (error != 0) {
    return core::refuse(Code::unreachable, "cannot look {} up: {}", host,
                        error == EAI_SYSTEM ? cause(errno) : gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(first, freeaddrinfo);
  std::vector<Endpoint> endpoints;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    endpoints.emplace_back(each->ai_addr, each->ai_addrlen);
  }
  return endpoints;
}

}  // namespace

Endpoint::Endpoint(const sockaddr* address, socklen_t size_bytes) : size_bytes_(size_bytes) {
  std::memcpy(&storage_, address, size_bytes);
}

Endpoint::Endpoint(std::shared_ptr<const Descriptor> folder, const std::string& name)
    : size_bytes_(sizeof(sockaddr_un)), folder_(std::move(folder)) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  fmt::format("{}/{}", path_of(folder_->get()), name)
      .copy(address.sun_path, sizeof address.sun_path - 1);
  std::memcpy(&storage_, &address, sizeof address);
}

Endpoint Endpoint::of(const Descriptor& socket) {
  return of(socket.get());
}

Endpoint Endpoint::of(int socket) {
  Endpoint bound;
  bound.size_bytes_ = sizeof bound.storage_;
  getsockname(socket, reinterpret_cast<sockaddr*>(&bound.storage_), &bound.size_bytes_);
  return bound;
}

Endpoint Endpoint::peer_of(int socket) {
  Endpoint peer;
  peer.size_bytes_ = sizeof peer.storage_;
  getpeername(socket, reinterpret_cast<sockaddr*>(&peer.storage_), &peer.size_bytes_);
  return peer;
}

std::string Endpoint::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(get(), size_bytes_, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::uint16_t Endpoint::port() const {
  // An IPv6 address has its port at the same offset.
  sockaddr_in address{};
  std::memcpy(&address, &storage_, sizeof address);
  return ntohs(address.sin_port);
}

std::string Endpoint::address() const {
  constexpr std::string_view mapped = "::ffff:";
  const std::string text = host();
  const bool is_mapped = text.starts_with(mapped) && text.find('.') != std::string::npos;
  return make_address(is_mapped ? text.substr(mapped.size()) : text, port());
}

bool Endpoint::is_wildcard() const {
  const std::string text = host();
  return text == "0.0.0.0" || text == "::";
}

bool Endpoint::is_loopback() const {
  const std::string text = host();
  return text.starts_with("127.") || text.starts_with("::ffff:127.") || text == "::1";
}

std::string make_address(const std::string& host, std::uint16_t port) {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::string host_of(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

std::uint16_t port_of(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  if (colon == std::string::npos) return 0;
  std::uint16_t port = 0;
  std::from_chars(address.data() + colon + 1, address.data() + address.size(), port);
  return port;
}

bool is_numeric(const std::string& address) {
  return look_up(address, AI_NUMERICHOST).ok();
}

bool is_loopback(const std::string& address) {
  const auto endpoints = look_up(address, AI_NUMERICHOST);
  return endpoints ? endpoints->front().is_loopback() : host_of(address) == "localhost";
}

bool is_wildcard(const std::string& address) {
  const auto endpoints = look_up(address, AI_NUMERICHOST);
  return endpoints && endpoints->front().is_wildcard();
}

Result<std::vector<Endpoint>> resolve(const std::string& address) {
  return look_up(address, 0);
}

}  // namespace kvactor::backends::net
