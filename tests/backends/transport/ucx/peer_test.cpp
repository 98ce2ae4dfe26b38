#include <deque>
#include <filesystem>
#include <fstream>

#include "tests/backends/transport/ucx/node.hpp"
#include "tests/support/eventually.hpp"

namespace kvactor::test {
namespace {

/// More than a stream's window.
constexpr std::size_t large_bytes = 3_MiB;

/// Counts how often this process goes to sleep while nothing is asked of it.
long naps_while_idle() {
  const auto naps = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
  };
  const long before = naps();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  return naps() - before;
}

/// Whether every other thread is asleep.
bool is_at_rest() {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    std::getline(std::ifstream(thread.path() / "stat"), line);
    const bool is_this_one = thread.path().filename() == std::to_string(gettid());
    if (!is_this_one && line.find(") R ") != line.npos) return false;
  }
  return naps_while_idle() < 100;
}

TEST_CASE("a reader waits at rest for a frozen sender") {
  const auto bytes = pattern(large_bytes, 1);
  Peer sender([&](Node& node, int socket) {
    const auto stream = node.upgrade(socket).get();
    const Bytes stored = node.store(bytes);
    (void)send_all(**stream, stored.first(large_bytes / 2), true);
    (void)raise(SIGSTOP);
    (void)send_all(**stream, stored.subspan(large_bytes / 2), true);
    (void)receive_all(**stream, 1);
  });
  Node node;
  const auto stream = sender.meet(node).get();
  REQUIRE((*stream)->path() == Path::rdma);
  auto reading = std::async(std::launch::async, [&] { return receive_all(**stream, large_bytes); });
  sender.wait_until_frozen();
  CHECK(eventually(is_at_rest));

  Code expected = Code::unreachable;
  SECTION("until the sender goes on") {
    sender.thaw();
    expected = Code::ok;
  }
  SECTION("until the sender is killed") {
    sender.kill();
  }
  SECTION("until RDMA stops") {
    node.stop_rdma();
  }
  const auto received = reading.get();
  CHECK(received.code() == expected);
  CHECK(same_bytes(*received, Bytes(bytes).first(received->size())));
  CHECK_THAT(node.warnings(), is_no_line());
}

TEST_CASE("sends to a frozen reader end") {
  Peer reader([](Node& node, int socket) {
    const auto stream = node.upgrade(socket).get();
    (void)raise(SIGSTOP);
  });
  Node node;
  auto stream = reader.meet(node).get();
  REQUIRE((*stream)->path() == Path::rdma);
  reader.wait_until_frozen();
  const Bytes bytes = node.store(pattern(large_bytes, 1));
  const Bytes piece = bytes.first(GENERATE(4_KiB, large_bytes));
  while (*(*stream)->lend(piece, false) != 0) continue;
  CHECK(eventually(is_at_rest));

  SECTION("when it is killed") {
    reader.kill();
    CHECK(send_all(**stream, bytes).code() == Code::unreachable);
  }
  SECTION("when RDMA stops") {
    node.stop_rdma();
    CHECK(send_all(**stream, bytes).code() == Code::unreachable);
  }
  SECTION("with the stream") {
    stream->reset();
    Node other;
    CHECK(join(node, other).work());
  }
  CHECK_THAT(node.warnings(), is_no_line());
}

TEST_CASE("a peer that freezes before it has agreed fails the stream by the deadline") {
  Peer peer([](Node& node, int socket) {
    node.alter_offer = [](std::string&) { (void)raise(SIGSTOP); };
    (void)node.upgrade(socket).get();
  });
  Node node;
  node.timeout = std::chrono::seconds(1);
  CHECK_THAT(peer.meet(node).get().message(), says("in time"));
}

TEST_CASE("a node survives peers that are killed while they connect, and keeps no descriptor") {
  std::deque<Peer> peers;
  for (int i = 0; i < 8; ++i) {
    peers.emplace_back([i](Node& node, int socket) {
      auto stream = node.upgrade(socket);
      // Each gets further than the one before.
      stream.wait_for(std::chrono::microseconds(is_on_verbs() ? 2000 : 100) * (1 << i));
      (void)raise(SIGKILL);
    });
  }
  Node node;
  Node other;
  const Ends lasting = join(node, other);
  REQUIRE(lasting.work());
  const std::size_t before = descriptors_of("") - peers.size();
  for (Peer& peer : peers) {
    const auto stream = peer.meet(node).get();
    CHECK((stream ? receive_all(**stream, 1).code() : stream.code()) == Code::unreachable);
  }
  CHECK(lasting.work());
  // UCX's TCP transport may keep the socket of a connection that was never finished.
  if (is_on_verbs()) CHECK(eventually([&] { return descriptors_of("") <= before; }));
}

TEST_CASE("connections that come and go leave no descriptors") {
  Node near;
  Node far;
  const std::size_t before = descriptors_of("");
  for (int i = 0; i < 10; ++i) REQUIRE(join(near, far).are_on(Path::rdma));
  CHECK(eventually([&] { return descriptors_of("") <= before; }));
  CHECK_THAT(near.warnings() + far.warnings(), is_no_line());
}

TEST_CASE("two nodes that have used up UCX's connection numbers stay on TCP, with one warning") {
  Node near({}, 4_MiB, [](auto& parameters) { parameters.max_connections = 2; });
  Node far;
  // A stream that follows another closely may find its connection still open.
  REQUIRE(join(near, far).are_on(Path::rdma));
  REQUIRE(eventually([&] { return join(near, far).are_on(Path::tcp); }));
  CHECK(join(near, far).work());
  CHECK_THAT(near.warnings(), says("restarts"));
  CHECK(std::ranges::count(near.warnings(), '\n') == 1);
  Node third;
  CHECK(join(near, third).are_on(Path::rdma));
}

TEST_CASE("a forked child is refused its own UCX, and leaves its parent's alone") {
  Node near;
  Node far;
  const Ends ends = join(near, far);
  CHECK(in_child([] {
          return (*start_for_test({}))->obstacle().find("forked") != std::string::npos;
        }) == 1);
  CHECK(carries(**ends.near, **ends.far, near.store(pattern(1_MiB, 1)), true));
}

}  // namespace
}  // namespace kvactor::test
