#include "tests/fuzz/etcd_reply.hpp"

#include "backends/election/etcd/gateway.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace {

struct Arriving {
  std::string_view unread;
  std::size_t piece_bytes = 0;
} arriving;

}  // namespace

// These take the place of socket.cpp and connection.cpp, so nothing is looked up or connected to.
namespace kvactor::backends::etcd {

Descriptor Descriptor::event() {
  return {};
}
Descriptor::~Descriptor() {
  FUZZ_CHECK(number_ == -1);
}

Address Address::parse(std::string_view /*text*/) {
  return {};
}
Address::Found Address::look_up(int /*interruption*/) const {
  static addrinfo nowhere{};
  return {&nowhere, [](addrinfo* /*found*/) {}};
}

Socket::Socket(const addrinfo& /*first*/, const Patience& /*patience*/) {}
bool Socket::is_idle() const {
  return arriving.unread.empty();
}

Connection::Connection(const std::string& /*host*/, const addrinfo& found, const Trust& /*trust*/,
                       const Patience& patience)
    : socket_(found, patience), tls_(nullptr, nullptr) {}
void Connection::send(std::string_view /*bytes*/, const Patience& /*patience*/) {}
std::size_t Connection::receive(std::span<char> buffer, const Patience& /*patience*/) {
  const std::size_t size =
      arriving.unread.copy(buffer.data(), std::min(buffer.size(), arriving.piece_bytes));
  arriving.unread.remove_prefix(size);
  return size;
}

}  // namespace kvactor::backends::etcd

namespace kvactor::fuzz {
namespace {

namespace etcd = backends::etcd;

/// Nothing but a `Failure` comes out of a call, and its message is one short line.
std::optional<std::string> result_of(int call, std::string_view reply, std::size_t piece_bytes) {
  arriving = {reply, piece_bytes};
  etcd::Gateway gateway({"stand-in:1"}, nullptr, std::chrono::seconds(1));
  try {
    if (call == 0) return gateway.get("key").value_or(etcd::Entry{"none"}).value;
    if (call == 1) return gateway.create("key", {"own", 1}).value;
    if (call == 2) return gateway.renew(1) ? "renewed" : "expired";
    const etcd::Lease lease = gateway.grant(std::chrono::seconds(1));
    FUZZ_CHECK(lease != 0);
    return std::to_string(lease);
  } catch (const etcd::Failure& failure) {
    const std::string_view message = failure.what();
    const auto is_printable = [](char each) { return each >= ' ' && each <= '~'; };
    FUZZ_CHECK_WITH(failure.code() == Code::unreachable && message.size() < 300 &&
                        std::ranges::all_of(message, is_printable),
                    message);
    return std::nullopt;
  }
}

}  // namespace

void check_etcd_reply(std::string_view input, bool is_body) {
  Input rest(input);
  const int call = rest.take() % 4;
  const std::size_t piece_bytes = rest.take() + 1U;
  std::string reply(rest.rest());
  if (is_body) {
    reply.insert(0,
                 "HTTP/1.1 200 OK\r\nContent-Length: " + std::to_string(reply.size()) + "\r\n\r\n");
  }
  const auto at_once = result_of(call, reply, SIZE_MAX);
  const auto in_pieces = result_of(call, reply, piece_bytes);
  // http-parser checks less of a header that arrives whole, so only one of the two may pass.
  FUZZ_CHECK(at_once == in_pieces || (!is_body && (!at_once || !in_pieces)));
}

}  // namespace kvactor::fuzz
