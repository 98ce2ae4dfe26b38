#include <fstream>

#include "backends/transport/ucx/address.hpp"
#include "tests/backends/transport/node.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a parcel arrives exactly, however either side cuts it") {
  Node node;
  REQUIRE(node.address.message().empty());
  Fabric::Ticket ticket = 0xfedc'ba98'7654'3210;
  constexpr std::size_t longest = core::cluster::parcel_bytes;
  for (const std::size_t size_bytes : {0UL, 1UL, 300UL, 32768UL, longest, longest + 1, 2 * mib}) {
    for (const std::size_t sent_spans : {1, 3, 256}) {
      for (const std::size_t received_spans : {1, 7, 255}) {
        CAPTURE(size_bytes, sent_spans, received_spans);
        const auto from = node.take(size_bytes, sent_spans);
        const auto to = node.take(size_bytes, received_spans);
        fill(from, ++ticket);
        const auto received = node.expect(ticket, to);
        REQUIRE(node.await(node.send(*node.address, ticket, from)) == Code::ok);
        REQUIRE(node.await(received) == Code::ok);
        CHECK(received->checksum == ~static_cast<std::uint32_t>(ticket));
        CHECK(is_filled(to, ticket));
        CHECK(std::ranges::all_of(
            to, [](auto span) { return span.data()[span.size()] == std::byte{}; }));
      }
    }
  }
  INFO(node.warnings);
  CHECK(node.warnings.empty());
}

TEST_CASE("many parcels are under way at once") {
  Node node;
  std::vector<Fabric::Memory> targets;
  std::vector<Ending> endings;
  for (Fabric::Ticket ticket = 0; ticket < 48; ++ticket) {
    const std::size_t size_bytes = ticket % 3 == 0 ? 20'000 : mib;
    const auto from = node.take(size_bytes, 1 + ticket % 2);
    fill(from, ticket);
    endings.push_back(
        node.expect(ticket, targets.emplace_back(node.take(size_bytes, 1 + ticket % 5))));
    endings.push_back(node.send(*node.address, ticket, from));
  }
  for (const auto& ending : endings) REQUIRE(node.await(ending) == Code::ok);
  for (Fabric::Ticket ticket = 0; ticket < 48; ++ticket) CHECK(is_filled(targets[ticket], ticket));
  CHECK(node.idle() < 100);
}

TEST_CASE("a parcel that does not fit an expectation touches no memory") {
  const std::size_t size_bytes = GENERATE(100UL, mib);
  Node node;
  const auto from = node.take(size_bytes);
  const auto to = node.take(size_bytes + GENERATE(-1L, 1L));
  fill(from, 1);
  fill(to, 2);
  const auto received = node.expect(7, to);

  SECTION("another ticket") {
    CHECK(node.await(node.send(*node.address, 8, from)) == Code::ok);
    node.idle();
    CHECK(received->calls == 0);
  }
  SECTION("another size") {
    node.await(node.send(*node.address, 7, from));
    CHECK(node.await(received) == Code::invalid_buffers);
  }
  SECTION("an abandoned ticket") {
    node.fabric->abandon(7);
    CHECK(node.await(received) == Code::cancelled);
    node.await(node.send(*node.address, 7, from));
  }
  SECTION("a ticket that is expected twice") {
    CHECK(node.await(node.expect(7, to)) == Code::invalid_argument);
    CHECK(received->calls == 0);
  }

  const auto next = node.expect(9, node.take(size_bytes));
  node.send(*node.address, 9, from);
  CHECK(node.await(next) == Code::ok);
  node.fabric.reset();
  CHECK(received->calls == 1);
  CHECK(is_filled(to, 2));
}

TEST_CASE("a send fails if another worker has taken over its receiver's port") {
  Node node;
  // After one byte of flags, an address has the worker's random id.
  std::string predecessor = *backends::ucx::decode_address(*node.address);
  predecessor.at(4) ^= 1;
  const auto received = node.expect(1, node.take(1));
  const auto sent = node.send(backends::ucx::encode_address(predecessor), 1, node.take(1));
  CHECK(node.await(sent) == Code::unreachable);
  CHECK(received->calls == 0);

  node.send(*node.address, 1, node.take(1));
  CHECK(node.await(received) == Code::ok);
}

TEST_CASE("a send to a malformed address fails") {
  Node node;
  for (const std::string& address :
       {std::string(), std::string("host:1"), node.address->substr(2)}) {
    CHECK(node.await(node.send(address, 1, node.take(1))) == Code::invalid_argument);
  }
}

TEST_CASE("an ending may call the device, also while it is destroyed") {
  Node node;
  Fabric& fabric = *node.fabric;
  const auto memory = node.take(mib);
  Ending second;
  Code last = Code::ok;
  fabric.expect(1, node.take(mib), [&](Status, std::uint32_t) {
    fabric.disconnect(*node.address);
    second = node.expect(2, node.take(mib));
    node.send(*node.address, 2, memory);
    fabric.expect(3, {}, [&](Status, std::uint32_t) {
      fabric.abandon(3);
      fabric.send(*node.address, 4, 0, memory, [&](Status status) { last = status.code(); });
    });
  });
  node.send(*node.address, 1, memory);
  while (second == nullptr) fabric.progress();
  CHECK(node.await(second) == Code::ok);
  node.fabric.reset();
  CHECK(last == Code::shut_down);
}

TEST_CASE("a disconnection at any moment ends both sides, and never with wrong bytes") {
  Node node;
  const std::size_t size_bytes = GENERATE(as<std::size_t>(), core::cluster::parcel_bytes, 4 * mib);
  const auto from = node.take(size_bytes, GENERATE(1, 3));
  fill(from, 1);
  for (int steps = 0; steps < 24; ++steps) {
    CAPTURE(steps);
    const auto to = node.take(size_bytes);
    const auto received = node.expect(steps, to);
    const auto sent = node.send(*node.address, steps, from);
    for (int step = 0; step < steps; ++step) {
      node.fabric->wake();
      node.fabric->progress();
    }
    node.fabric->disconnect(*node.address);
    node.fabric->abandon(steps);
    node.await(sent);
    if (node.await(received) == Code::ok) CHECK(is_filled(to, 1));
    node.idle(std::chrono::milliseconds(5));
  }
  INFO(node.warnings);
  CHECK(node.warnings.empty());
}

TEST_CASE("destruction at any moment ends every parcel once") {
  const bool disconnects = GENERATE(false, true);
  const std::size_t size_bytes = GENERATE(as<std::size_t>(), core::cluster::parcel_bytes, mib);
  for (int steps = 0; steps < 16; ++steps) {
    CAPTURE(steps);
    Node node;
    const auto step = [&] {
      node.fabric->wake();
      node.fabric->progress();
    };
    node.await(node.send(*node.address, 9, {}));
    std::vector<Ending> endings;
    for (Fabric::Ticket ticket = 0; ticket < 3; ++ticket) {
      endings.push_back(node.expect(ticket, node.take(size_bytes, 1 + ticket)));
      endings.push_back(node.send(*node.address, ticket, node.take(size_bytes, 3 - ticket)));
    }
    if (disconnects) {
      for (int i = 0; i < 3; ++i) step();
      node.fabric->disconnect(*node.address);
    }
    for (int i = 0; i < steps; ++i) step();
    node.fabric.reset();
    for (const auto& ending : endings) CHECK(ending->calls == 1);
  }
}

std::size_t mappings_marked_for_huge_pages() {
  std::size_t count = 0;
  std::ifstream mappings("/proc/self/smaps");
  for (std::string line; std::getline(mappings, line);) {
    if (line.starts_with("VmFlags:") && line.find(" hg") != line.npos) ++count;
  }
  return count;
}

TEST_CASE("UCX marks no memory of the host for huge pages") {
  Node node;
  const std::size_t before = mappings_marked_for_huge_pages();
  for (Fabric::Ticket ticket = 0; ticket < 4; ++ticket) {
    const auto received = node.expect(ticket, node.take(1_KiB << (3 * ticket), 3));
    node.send(*node.address, ticket, node.take(1_KiB << (3 * ticket), 3));
    REQUIRE(node.await(received) == Code::ok);
  }
  CHECK(mappings_marked_for_huge_pages() == before);
}

}  // namespace
}  // namespace kvactor::test
