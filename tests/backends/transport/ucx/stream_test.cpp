#include <fstream>

#include <poll.h>

#include "backends/transport/ucx/channel.hpp"
#include "backends/transport/ucx/terms.hpp"
#include "backends/transport/ucx/window.hpp"
#include "tests/backends/transport/ucx/node.hpp"

namespace kvactor::test {
namespace {

constexpr std::size_t window_bytes = backends::ucx::Window::ring_bytes;

/// Returns a function for `Node::alter_offer`.
auto altering(const std::function<void(backends::ucx::Terms&)>& change) {
  return [change](std::string& offer) {
    auto terms = *backends::ucx::decode_terms(offer);
    change(terms);
    offer = encode_terms(terms);
  };
}

TEST_CASE("bytes arrive exactly and in order, however either end cuts them") {
  Node near;
  Node far;
  const Ends ends = join(near, far);
  REQUIRE(ends.are_on(Path::rdma));
  CHECK((*ends.near)->peer() == far.id);

  const Bytes bytes = near.store(pattern(3_MiB + 17, 1));
  auto sent = std::async(std::launch::async, [&] {
    constexpr std::array<std::size_t, 7> sizes{1, 100_KiB, 12, 9_KiB, 16_KiB, 700_KiB + 1, 40_KiB};
    bool is_ok = true;
    for (std::size_t i = 0, at = 0; at < bytes.size(); ++i) {
      const Bytes piece = bytes.subspan(at, std::min(sizes[i % sizes.size()], bytes.size() - at));
      is_ok &= send_all(**ends.near, piece, i % 2 == 1).ok();
      at += piece.size();
    }
    return is_ok;
  });
  CHECK(same_bytes(*receive_all(**ends.far, bytes.size(), 50'001), bytes));
  CHECK(sent.get());

  const std::array<Bytes, 3> stretches{bytes.first(5), Bytes(), bytes.subspan(5, 95)};
  CHECK(*(*ends.far)->send(stretches, false) == 100);
  CHECK(same_bytes(*receive_all(**ends.near, 100), bytes.first(100)));
  CHECK(carries(**ends.far, **ends.near, pattern(100_KiB, 2), true));
  CHECK_THAT(near.warnings() + far.warnings(), is_no_line());
  CHECK((*near.rdma)->obstacle().empty());
}

TEST_CASE("no message is slept through, however close it follows the last") {
  Node near;
  Node far;
  const Ends ends = join(near, far);
  constexpr int rounds = 100;
  const auto bytes = pattern(20_KiB, 1);
  const auto echo = [&](Stream& stream, bool begins) {
    int round = 0;
    for (; round < rounds; ++round) {
      const Bytes message = Bytes(bytes).first(round % 2 == 0 ? 8 : bytes.size());
      if (begins && !send_all(stream, message)) break;
      if (!same_bytes(*receive_all(stream, message.size()), message)) break;
      if (!begins && !send_all(stream, message)) break;
    }
    return round;
  };
  auto answered = std::async(std::launch::async, [&] { return echo(**ends.far, false); });
  CHECK(echo(**ends.near, true) == rounds);
  CHECK(answered.get() == rounds);
}

TEST_CASE("a stream that is not read takes one window, and holds up no other") {
  Node near;
  Node far;
  const Ends stalled = join(near, far);
  const auto bytes = pattern(2 * window_bytes, 1);
  Bytes rest = bytes;
  while (const std::size_t taken = *(*stalled.near)->send({&rest, 1}, false)) {
    rest = rest.subspan(taken);
  }
  CHECK(rest.size() >= window_bytes);

  CHECK(join(far, near).work());
  auto sent = std::async(std::launch::async, [&] { return send_all(**stalled.near, rest); });
  CHECK(same_bytes(*receive_all(**stalled.far, bytes.size()), bytes));
  CHECK(sent.get().ok());
}

TEST_CASE("callbacks run on the thread for streams, and UCX goes on while one is busy") {
  Node near;
  Node far;
  const Ends ends = join(near, far);
  const auto bytes = pattern(3 * window_bytes, 1);
  const auto done = std::make_shared<std::promise<std::thread::id>>();
  (*ends.far)->when_readable([&, done] {
    std::vector<std::byte> room(64_KiB);
    for (std::size_t got = 0; got < bytes.size(); std::this_thread::yield()) {
      got += *(*ends.far)->receive(room);
    }
    done->set_value(std::this_thread::get_id());
  });
  CHECK(send_all(**ends.near, bytes).ok());
  CHECK(done->get_future().get() == far.stream_thread.get_id());
}

TEST_CASE("streams that both nodes open and close at once stay apart") {
  Node near;
  Node far;
  std::vector<std::future<bool>> users;
  users.reserve(4);
  for (unsigned user = 0; user < 4; ++user) {
    users.push_back(std::async(std::launch::async, [&, user] {
      bool is_ok = true;
      for (unsigned round = 0; round < 3; ++round) {
        const Ends ends = user % 2 == 0 ? join(near, far) : join(far, near);
        is_ok &= ends.are_on(Path::rdma) &&
                 carries(**ends.near, **ends.far, pattern(100_KiB, 10 * user + round));
      }
      return is_ok;
    }));
  }
  for (auto& user : users) CHECK(user.get());
  CHECK_THAT(near.warnings() + far.warnings(), is_no_line());
}

TEST_CASE("an end that closes at any moment fails the other, never with wrong bytes") {
  Node near;
  Node far;
  const bool shares_connection = GENERATE(false, true);
  Ends other = shares_connection ? join(near, far) : Ends{{nullptr}, {nullptr}};
  const Bytes bytes = near.store(pattern(2 * window_bytes, 1));
  for (const std::size_t sent_bytes : {0_KiB, 1_KiB, 300_KiB, 1500_KiB}) {
    Ends ends = join(near, far);
    REQUIRE(ends.are_on(Path::rdma));
    auto sender = std::async(std::launch::async, [&] {
      (void)send_all(**ends.near, bytes.first(sent_bytes), true);
      ends.near->reset();
    });
    const auto received = receive_all(**ends.far, bytes.size());
    CHECK(received.code() == Code::unreachable);
    CHECK(same_bytes(*received, bytes.first(received->size())));
    CHECK(send_all(**ends.far, bytes).code() == Code::unreachable);
    sender.get();
  }
  if (shares_connection) CHECK(other.work());
  CHECK_THAT(near.warnings() + far.warnings(), is_no_line());
}

TEST_CASE("bytes that arrive after the sender has closed are not handed out") {
  using namespace backends;
  // The loop never runs, as if the thread for streams were busy.
  const auto loop = *net::ReadinessLoop::open();
  std::vector<std::byte> memory(ucx::Window::memory_bytes);
  const auto channel = std::make_shared<ucx::Channel>(
      std::make_shared<ucx::Registered>(ucx::Registered{memory, nullptr, nullptr}), Bytes(), [] {});
  const auto sockets = meeting_place();
  REQUIRE(fcntl(sockets[0], F_SETFL, O_NONBLOCK) == 0);
  const OwnedStream stream = channel->open_stream(
      *net::make_tcp_stream(Descriptor([&] { return sockets[0]; }), 1, *loop, {}));
  std::array<std::byte, 100> room{};

  channel->note_arrival(0, room.size());
  CHECK(*stream->receive(room) == room.size());
  close(sockets[1]);
  channel->note_arrival(room.size(), room.size());
  CHECK(stream->receive(room).code() == Code::unreachable);
}

TEST_CASE("stopping fails the streams, and lets go of the callbacks and the pool") {
  Node near;
  Node far;
  const Ends ends = join(near, far);
  const Bytes bytes = near.store(pattern(window_bytes / 2, 1));
  REQUIRE(send_all(**ends.near, bytes, true).ok());
  auto received = std::async(std::launch::async, [&] { return receive_all(**ends.near, 1); });
  near.stop_rdma();
  CHECK(received.get().code() == Code::unreachable);
  CHECK((*ends.near)->lend(bytes, false).code() == Code::unreachable);
  CHECK(near.pool.use_count() == 1);
  CHECK(join(near, far).are_on(Path::tcp));
}

TEST_CASE("nodes with different versions of UCX stay on TCP, with one warning") {
  Node near;
  Node far;
  near.alter_offer = far.alter_offer = altering([](auto& terms) { terms.version = "0.9"; });
  for (int i = 0; i < 2; ++i) {
    const Ends ends = join(near, far);
    CHECK(ends.are_on(Path::tcp));
    CHECK(ends.work());
  }
  CHECK_THAT(near.warnings(), says("UCX 0.9") && says("over TCP"));
  CHECK(std::ranges::count(near.warnings(), '\n') == 1);
  CHECK_THAT((*near.rdma)->obstacle(), says("UCX 0.9"));
}

TEST_CASE("messages with another id reach no stream, and the silence leads back to TCP") {
  Node near;
  Node far;
  near.alter_offer = altering([](auto& terms) { terms.stream[1] ^= 1U; });
  far.timeout = std::chrono::seconds(6);
  const Ends ends = join(near, far);
  CHECK(ends.are_on(Path::tcp));
  CHECK(ends.work());
  CHECK_THAT(far.warnings(), says("nothing arrives"));

  near.alter_offer = nullptr;
  CHECK(join(near, far).are_on(Path::tcp));
  CHECK(std::ranges::count(far.warnings(), '\n') == 1);
  Node third;
  CHECK(join(near, third).are_on(Path::rdma));
}

TEST_CASE("a peer that stalls after its offer costs no other stream its path") {
  Node near;
  Node far;
  const Ends lasting = join(near, far);
  REQUIRE(lasting.are_on(Path::rdma));
  if (GENERATE(false, true)) {
    // The probe from the far end is lost.
    far.alter_offer = altering([](auto& terms) { terms.stream[1] ^= 1U; });
  }
  near.timeout = std::chrono::seconds(2);
  const auto sockets = meeting_place();
  far.alter_offer = [&, alter = far.alter_offer](std::string& offer) {
    // The near end's clock runs once it has sent its first word.
    pollfd first_word{sockets[1], POLLIN, 0};
    poll(&first_word, 1, -1);
    std::this_thread::sleep_for(near.timeout / 2);
    if (alter) alter(offer);
  };
  auto far_end = std::async(std::launch::async, [&] { return far.upgrade(sockets[1]).get(); });
  (void)near.upgrade(sockets[0]).get();
  (void)far_end.get();

  REQUIRE_THAT(near.warnings(), is_no_line());
  CHECK(lasting.work());
  near.timeout = far.timeout;
  far.alter_offer = nullptr;
  CHECK(join(near, far).are_on(Path::rdma));
}

TEST_CASE("a probe that is lost beside a working stream sends only its own stream to TCP") {
  Node near;
  Node far;
  const Ends lasting = join(near, far);
  REQUIRE(lasting.are_on(Path::rdma));
  near.alter_offer = altering([](auto& terms) { terms.stream[1] ^= 1U; });
  far.timeout = std::chrono::seconds(6);
  auto joining = std::async(std::launch::async, [&] { return join(near, far); });
  const auto bytes = pattern(20_KiB, 1);
  while (joining.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    REQUIRE(carries(**lasting.near, **lasting.far, bytes));
  }
  CHECK(joining.get().are_on(Path::tcp));

  REQUIRE_THAT(near.warnings() + far.warnings(), is_no_line());
  CHECK(lasting.work());
  near.alter_offer = nullptr;
  far.timeout = near.timeout;
  CHECK(join(near, far).are_on(Path::rdma));
}

TEST_CASE("a damaged offer fails the stream, and never reaches UCX") {
  Node near;
  Node far;
  const std::size_t place = GENERATE(0, 100);
  near.alter_offer = [&](std::string& offer) { offer[place] = offer[place] == 'a' ? 'b' : 'a'; };
  const Ends ends = join(near, far);
  CHECK_THAT(ends.near.message(), says("malformed"));
  CHECK(ends.far.code() == Code::unreachable);
  near.alter_offer = nullptr;
  CHECK(join(near, far).are_on(Path::rdma));
}

TEST_CASE("UCX marks no memory of the host for huge pages") {
  const auto marked_stretches = [] {
    std::ifstream maps("/proc/self/smaps");
    int count = 0;
    for (std::string line; std::getline(maps, line);) {
      count += line.starts_with("VmFlags:") && line.find(" hg") != line.npos ? 1 : 0;
    }
    return count;
  };
  const int before = marked_stretches();
  {
    Node near;
    Node far;
    REQUIRE(join(near, far).work());
  }
  CHECK(marked_stretches() == before);
}

}  // namespace
}  // namespace kvactor::test
