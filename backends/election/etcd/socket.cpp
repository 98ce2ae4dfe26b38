#include "backends/election/etcd/socket.hpp"

#include <array>
#include <cerrno>
#include <charconv>
#include <memory>
#include <system_error>
#include <utility>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "backends/process/fork.hpp"
#include "backends/process/standard_streams.hpp"

namespace kvactor::backends::etcd {
namespace {

std::string describe(int error) {
  return error == ETIMEDOUT ? "no answer in time" : std::generic_category().message(error);
}

Failure interrupted() {
  return Failure("the election was interrupted", Code::cancelled);
}

bool is_transient(int error) {
  return error == EAGAIN || error == EINTR;
}

}  // namespace

template <class Open>
Descriptor Descriptor::make(Open open) {
  Descriptor made;
  ForkGuard guard;
  occupy_closed_streams();
  made.number_ = open();
  if (made.number_ >= 0) guard.close_in_children(made.number_);
  return made;
}

Descriptor Descriptor::event() {
  auto made = make([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (made.number_ < 0) {
    throw Failure("no descriptor for etcd: " + describe(errno), Code::out_of_resources);
  }
  return made;
}

Descriptor Descriptor::tcp(int family) {
  return make([&] { return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
}

Descriptor::Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ForkGuard().close(number_);
}

Address Address::parse(std::string_view text) {
  Address address;
  if (const auto colon = text.rfind(':'); colon != std::string_view::npos) {
    auto host = text.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    address.host = host;
    const char* const end = text.data() + text.size();
    if (std::from_chars(text.data() + colon + 1, end, address.port).ptr != end) address.port = 0;
  }
  if (address.host.empty() || address.host.find('/') != std::string::npos || address.port == 0) {
    throw Failure("cluster.etcd: '" + std::string(text) + "' is not HOST:PORT",
                  Code::invalid_config);
  }
  return address;
}

Address::Found Address::look_up(int interruption) const {
  if (pollfd watched{interruption, POLLIN, 0}; poll(&watched, 1, 0) > 0) throw interrupted();
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw Failure(gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

Socket::Socket(const addrinfo& first, const Patience& patience) {
  int shares = 0;
  for (const addrinfo* next = &first; next != nullptr; next = next->ai_next) ++shares;
  int error = 0;
  for (const addrinfo* next = &first; next != nullptr; next = next->ai_next, --shares) {
    const auto now = std::chrono::steady_clock::now();
    error = connect(*next, {now + (patience.deadline - now) / shares, patience.interruption});
    if (error == 0) return;
  }
  throw Failure(describe(error));
}

int Socket::connect(const addrinfo& to, const Patience& patience) {
  auto fresh = Descriptor::tcp(to.ai_family);
  if (fresh.number() < 0) return errno;
  descriptor_ = std::move(fresh);
  const int on = 1;
  setsockopt(descriptor_.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (::connect(descriptor_.number(), to.ai_addr, to.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;

  if (!is_ready_in_time(POLLOUT, patience)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(descriptor_.number(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

void Socket::send(std::string_view bytes, const Patience& patience) {
  while (!bytes.empty()) {
    wait(POLLOUT, patience);
    const auto sent = ::send(descriptor_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(sent));
    } else if (errno == EPIPE || errno == ECONNRESET) {
      return;
    } else if (!is_transient(errno)) {
      throw Failure(describe(errno));
    }
  }
}

std::size_t Socket::receive(std::span<char> buffer, const Patience& patience) {
  for (;;) {
    wait(POLLIN, patience);
    const auto received = recv(descriptor_.number(), buffer.data(), buffer.size(), 0);
    if (received >= 0) return static_cast<std::size_t>(received);
    if (errno == ECONNRESET) return 0;
    if (!is_transient(errno)) throw Failure(describe(errno));
  }
}

bool Socket::is_idle() const {
  pollfd watched{descriptor_.number(), POLLIN, 0};
  return poll(&watched, 1, 0) == 0;
}

void Socket::wait(short events, const Patience& patience) const {
  if (!is_ready_in_time(events, patience)) throw Failure(describe(ETIMEDOUT));
}

bool Socket::is_ready_in_time(short events, const Patience& patience) const {
  using namespace std::chrono;
  for (;;) {
    const auto left = ceil<milliseconds>(patience.deadline - steady_clock::now()).count();
    if (left <= 0) return false;
    std::array<pollfd, 2> watched{
        {{descriptor_.number(), events, 0}, {patience.interruption, POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), static_cast<int>(left)) < 0 && errno != EINTR) {
      throw Failure(describe(errno));
    }
    if (watched[1].revents != 0) throw interrupted();
    if (watched[0].revents != 0) return true;
  }
}

}  // namespace kvactor::backends::etcd
