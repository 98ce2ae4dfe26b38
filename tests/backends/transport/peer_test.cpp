#include <array>
#include <csignal>
#include <deque>

#include <sys/prctl.h>
#include <sys/socket.h>

#include "tests/backends/transport/node.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

/// More than the sockets' buffers hold.
constexpr std::size_t large_bytes = 48 * mib;

/// A node in a child process. It must be made before this process starts UCX, and waits for
/// `start`.
class Peer {
 public:
  using Body = std::function<void(Node&, const std::string& parent)>;

  explicit Peer(const Body& body) {
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends_.data()) == 0);
    child_ = start_child([&] {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      const std::string parent = hear(ends_[1]);
      Node node;
      tell(ends_[1], *node.address);
      body(node, parent);
      while (node.fabric->progress()) {
      }
      return 0;
    });
    close(ends_[1]);
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() {
    kill();
    close(ends_[0]);
  }

  /// Returns its address.
  std::string start(const Node& parent) {
    tell(ends_[0], *parent.address);
    return hear(ends_[0]);
  }

  void wait_until_frozen() const { waitpid(child_, nullptr, WUNTRACED); }
  void thaw() const { ::kill(child_, SIGCONT); }

  void kill() {
    if (child_ <= 0) return;
    ::kill(child_, SIGKILL);
    wait_for_child(std::exchange(child_, 0));
  }

 private:
  static void tell(int end, const std::string& text) {
    send(end, text.data(), text.size(), MSG_NOSIGNAL);
  }

  static std::string hear(int end) {
    std::string text(8192, '\0');
    text.resize(std::max<ssize_t>(recv(end, text.data(), text.size(), 0), 0));
    return text;
  }

  std::array<int, 2> ends_{};
  pid_t child_ = 0;
};

TEST_CASE("a parcel from a frozen sender keeps its memory") {
  Peer sender([](Node& node, const std::string& parent) {
    const auto memory = node.take(large_bytes);
    fill(memory, 2);
    node.await(node.send(parent, 1, node.take(mib)));
    node.send(parent, 2, memory);
    node.send(parent, 3, node.take(1));
    (void)raise(SIGSTOP);
  });
  Node node;
  const auto memory = node.take(large_bytes, GENERATE(1, 3));
  node.expect(1, node.take(mib));
  const auto received = node.expect(2, memory);
  const auto behind = node.expect(3, node.take(1));
  sender.start(node);
  REQUIRE(node.await(behind) == Code::ok);
  sender.wait_until_frozen();
  node.fabric->abandon(2);
  CHECK(node.idle() < 100);
  REQUIRE(received->calls == 0);

  SECTION("until the sender goes on") {
    sender.thaw();
    CHECK(node.await(received) == Code::ok);
    CHECK(is_filled(memory, 2));
  }
  SECTION("until the sender is killed") {
    sender.kill();
    CHECK(node.await(received) == Code::unreachable);
  }
  SECTION("until the device is destroyed") {
    node.fabric.reset();
    CHECK(received->status.code() == Code::cancelled);
  }
  CHECK(received->calls == 1);
  INFO(node.warnings);
  CHECK(node.warnings.empty());
}

TEST_CASE("sends to a frozen receiver end") {
  const bool is_connected = GENERATE(false, true);
  Peer receiver([&](Node& node, const std::string&) {
    if (is_connected) {
      node.expect(1, node.take(large_bytes));
      node.await(node.expect(2, node.take(1)));
    }
    (void)raise(SIGSTOP);
  });
  Node node;
  const std::string address = receiver.start(node);
  const auto sent = node.send(address, 1, node.take(large_bytes, GENERATE(1, 3)));
  const auto behind = node.send(address, 2, node.take(1));
  if (is_connected) node.await(behind);
  receiver.wait_until_frozen();
  CHECK(node.idle() < 1000);
  REQUIRE(sent->calls == 0);

  SECTION("at a disconnection") {
    node.fabric->disconnect(address);
    CHECK(node.await(sent) == Code::cancelled);
    receiver.thaw();
    CHECK(node.await(node.send(address, 3, node.take(mib))) == Code::ok);
  }
  SECTION("when it is killed") {
    receiver.kill();
    CHECK(node.await(sent) == Code::unreachable);
    CHECK(node.await(node.send(address, 3, node.take(1))) == Code::unreachable);
  }
  SECTION("with the device") {
    node.fabric.reset();
    CHECK(sent->status.code() == Code::cancelled);
  }
  CHECK(sent->calls == 1);
  CHECK(behind->calls == 1);
  INFO(node.warnings);
  CHECK(node.warnings.empty());
}

TEST_CASE("eager sends that have filled the socket of a frozen receiver end") {
  Peer receiver([&](Node& node, const std::string&) {
    node.await(node.expect(0, node.take(1)));
    (void)raise(SIGSTOP);
  });
  Node node;
  const std::string address = receiver.start(node);
  node.await(node.send(address, 0, node.take(1)));
  receiver.wait_until_frozen();
  const auto memory = node.take(core::cluster::parcel_bytes, GENERATE(1, 3));
  std::vector<Ending> sent(256);
  for (Ending& each : sent) each = node.send(address, 1, memory);
  CHECK(node.idle() < 1000);
  REQUIRE(sent.back()->calls == 0);

  SECTION("at a disconnection") {
    node.fabric->disconnect(address);
    CHECK(node.await(sent.back()) == Code::cancelled);
  }
  SECTION("when it is killed") {
    receiver.kill();
    CHECK(node.await(sent.back()) == Code::unreachable);
  }
  SECTION("with the device") {
    node.fabric.reset();
  }
  for (const Ending& each : sent) {
    node.await(each);
    CHECK(each->calls == 1);
  }
  INFO(node.warnings);
  CHECK(node.warnings.empty());
}

TEST_CASE("a receiver survives a sender that is killed at any step of their connection") {
  // More than a connection takes. Each sender takes one step more than the one before.
  constexpr Fabric::Ticket most_steps = 16;
  const bool reads_last_step = GENERATE(false, true);
  std::deque<Peer> senders;
  for (Fabric::Ticket ticket = 0; ticket < most_steps; ++ticket) {
    senders.emplace_back([ticket](Node& node, const std::string& parent) {
      node.send(parent, ticket, node.take(mib));
      while (raise(SIGSTOP) == 0) node.step();
    });
  }
  Node node;
  const std::size_t before = descriptors_of("");
  for (Fabric::Ticket ticket = 0; ticket < most_steps; ++ticket) {
    Peer& sender = senders[ticket];
    const auto received = node.expect(ticket, node.take(mib));
    sender.start(node);
    sender.wait_until_frozen();
    for (Fabric::Ticket step = 0; step < ticket; ++step) {
      node.step();
      sender.thaw();
      sender.wait_until_frozen();
    }
    if (reads_last_step) node.step();
    sender.kill();
    node.fabric->abandon(ticket);
    node.await(received);
  }

  const auto received = node.expect(most_steps, node.take(mib));
  node.send(*node.address, most_steps, node.take(mib));
  CHECK(node.await(received) == Code::ok);
  node.fabric->disconnect(*node.address);
  for (int i = 0; i < 50 && descriptors_of("") > before + 1; ++i) node.idle();
  CHECK(descriptors_of("") <= before + 1);
}

TEST_CASE("peers that come and go leave no descriptors") {
  std::deque<Peer> peers;
  for (int i = 0; i < 12; ++i) {
    peers.emplace_back([](Node& node, const std::string& parent) {
      node.await(node.expect(1, node.take(mib)));
      node.send(parent, 2, node.take(mib));
    });
  }
  Node node;
  const std::size_t before = descriptors_of("");
  for (Peer& peer : peers) {
    const auto answer = node.expect(2, node.take(mib));
    const std::string address = peer.start(node);
    REQUIRE(node.await(node.send(address, 1, node.take(mib))) == Code::ok);
    REQUIRE(node.await(answer) == Code::ok);
    node.fabric->disconnect(address);
    REQUIRE(node.await(node.send(address, 3, node.take(mib))) == Code::ok);
    peer.kill();
  }
  for (int i = 0; i < 50 && descriptors_of("") > before + 1; ++i) node.idle();
  // UCX makes a timer when it first has an endpoint to keep alive.
  CHECK(descriptors_of("") <= before + 1);
  INFO(node.warnings);
  CHECK(node.warnings.empty());
}

TEST_CASE("connections that come and go leave no descriptors") {
  Node node;
  const std::size_t before = descriptors_of("");
  for (Fabric::Ticket ticket = 0; ticket < 20; ++ticket) {
    const auto received = node.expect(ticket, node.take(mib));
    node.send(*node.address, ticket, node.take(mib));
    REQUIRE(node.await(received) == Code::ok);
    node.fabric->disconnect(*node.address);
  }
  for (int i = 0; i < 50 && descriptors_of("") > before + 1; ++i) node.idle();
  CHECK(descriptors_of("") <= before + 1);
}

TEST_CASE("a forked child holds no socket of UCX, and is refused its own") {
  const std::size_t before = descriptors_of("socket:");
  Node node;
  const auto received = node.expect(1, node.take(mib));
  node.send(*node.address, 1, node.take(mib));
  REQUIRE(node.await(received) == Code::ok);
  REQUIRE(descriptors_of("socket:") > before);

  CHECK(in_child([&] { return static_cast<int>(descriptors_of("socket:") - before); }) == 0);
  CHECK(in_child([] { return Node().address.message().find("forked") != std::string::npos; }) == 1);
  CHECK(node.await(node.send(*node.address, 2, node.take(mib))) == Code::ok);
}

}  // namespace
}  // namespace kvactor::test
