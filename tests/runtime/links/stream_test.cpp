#include <csignal>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include <fcntl.h>

#include "backends/file/small_files.hpp"
#include "backends/memory/shared_memory.hpp"
#include "backends/tls/credential.hpp"
#include "backends/tls/tls_stream.hpp"
#include "tests/runtime/links/sockets.hpp"
#include "tests/runtime/links/station.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
namespace net = backends::net;
using core::link::Bytes;
using core::link::Path;
using core::link::Stream;
using StreamPointer = std::unique_ptr<Stream>;

Bytes as_stretch(std::string_view text) {
  return std::as_bytes(std::span(text));
}

config::Settings on_network(config::Settings settings, const std::string& network) {
  settings.cluster.network = network;
  settings.copy.lanes = 2;
  return settings;
}

/// A station with a pool of patterned bytes, which keeps the streams that others open to it.
struct StreamNode {
  explicit StreamNode(const config::Settings& settings,
                      std::shared_ptr<net::StreamUpgrade> upgrade = {})
      : station(settings, pool, std::move(upgrade)) {
    const std::span<std::byte> bytes = pool->bytes();
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % 251);
    REQUIRE(station.opened().message().empty());
    station.streams()->accept([to = inbox](StreamPointer stream) {
      const std::lock_guard lock(to->mutex);
      to->streams.push_back(std::move(stream));
    });
  }

  [[nodiscard]] std::string address() const { return station.streams()->address(); }

  [[nodiscard]] Result<StreamPointer> open(core::cluster::NodeId node,
                                           const std::string& address) const {
    const auto promise = std::make_shared<std::promise<Result<StreamPointer>>>();
    station.streams()->open(node, address, [promise](Result<StreamPointer> stream) {
      promise->set_value(std::move(stream));
    });
    return promise->get_future().get();
  }

  [[nodiscard]] StreamPointer open(const StreamNode& other) const {
    auto stream = open(other.station.node(), other.address());
    REQUIRE(stream.message().empty());
    return *std::move(stream);
  }

  [[nodiscard]] std::size_t waiting() const {
    const std::lock_guard lock(inbox->mutex);
    return inbox->streams.size();
  }

  [[nodiscard]] StreamPointer next() const {
    REQUIRE(eventually([&] { return waiting() > 0; }));
    const std::lock_guard lock(inbox->mutex);
    StreamPointer stream = std::move(inbox->streams.front());
    inbox->streams.pop_front();
    return stream;
  }

  struct Inbox {
    std::mutex mutex;
    std::deque<StreamPointer> streams;
  };

  std::shared_ptr<Inbox> inbox = std::make_shared<Inbox>();
  std::shared_ptr<core::PoolMemory> pool = *backends::map_shared_memory(4_MiB);
  Station station;
};

/// A leader on loopback, and a follower that has joined it.
struct StreamPair {
  StreamPair(const std::string& leaders_network, const std::string& followers_network,
             std::shared_ptr<net::StreamUpgrade> leaders_upgrade = {},
             std::shared_ptr<net::StreamUpgrade> followers_upgrade = {})
      : leader(on_network(site.listening(), leaders_network), std::move(leaders_upgrade)),
        follower(following(followers_network), std::move(followers_upgrade)) {
    REQUIRE(follower.station.connect(port).message().empty());
  }
  explicit StreamPair(const std::string& network) : StreamPair(network, network) {}

  [[nodiscard]] config::Settings following(const std::string& network) const {
    config::Settings settings = on_network(site.settings, network);
    settings.cluster.leader = port;
    return settings;
  }

  Site site;
  StreamNode leader;
  std::string port = leader.station.lead();
  StreamNode follower;
};

void await(Stream& stream, void (Stream::*when)(Stream::Ready)) {
  const auto promise = std::make_shared<std::promise<void>>();
  (stream.*when)([promise] { promise->set_value(); });
  promise->get_future().get();
}

Status send_all(Stream& stream, std::vector<Bytes> stretches, bool lends = false) {
  for (std::span<Bytes> rest(stretches); !rest.empty();) {
    const Result<std::size_t> sent =
        lends ? stream.lend(rest.front(), rest.size() > 1) : stream.send(rest, false);
    if (!sent) return sent.status();
    if (*sent == 0) await(stream, &Stream::when_writable);
    std::size_t left = *sent;
    for (; !rest.empty() && rest.front().size() <= left; rest = rest.subspan(1)) {
      left -= rest.front().size();
    }
    if (left > 0) rest.front() = rest.front().subspan(left);
  }
  for (;; await(stream, &Stream::when_writable)) {
    if (const Result<bool> is_sent = stream.flush(); !is_sent || *is_sent) return is_sent.status();
  }
}

Result<std::string> receive_all(Stream& stream, std::size_t size_bytes,
                                std::size_t step_bytes = 256_KiB) {
  std::string text(size_bytes, '\0');
  for (auto rest = std::as_writable_bytes(std::span(text)); !rest.empty();) {
    // Waiting first shows that bytes which the stream has buffered count as readable.
    await(stream, &Stream::when_readable);
    const Result<std::size_t> got = stream.receive(rest.first(std::min(step_bytes, rest.size())));
    if (!got) return got.status();
    rest = rest.subspan(*got);
  }
  return text;
}

bool carries(Stream& from, Stream& to, const std::vector<Bytes>& stretches, bool lends = false,
             std::size_t step_bytes = 256_KiB) {
  std::string expected;
  for (const Bytes each : stretches) {
    expected.append(reinterpret_cast<const char*>(each.data()), each.size());
  }
  auto sent = std::async(std::launch::async, [&] { return send_all(from, stretches, lends); });
  return *receive_all(to, expected.size(), step_bytes) == expected && sent.get().ok();
}

TEST_CASE("a stream is plain only if both ends trust the network, and carries bytes both ways") {
  const std::string leaders = GENERATE("untrusted", "trusted");
  const std::string followers = GENERATE("untrusted", "trusted");
  const StreamPair pair(leaders, followers);
  const bool is_leader_opener = GENERATE(false, true);
  const StreamNode& opener = is_leader_opener ? pair.leader : pair.follower;
  const StreamNode& other = is_leader_opener ? pair.follower : pair.leader;

  const StreamPointer near = opener.open(other);
  // These bytes may arrive together with the end of the handshake.
  REQUIRE(send_all(*near, {as_stretch("first")}).ok());
  const StreamPointer far = other.next();
  CHECK(*receive_all(*far, 5, 1) == "first");

  const Path path = leaders == "trusted" && followers == "trusted" ? Path::tcp : Path::tls;
  CHECK((near->path() == path && far->path() == path));
  CHECK((near->peer() == other.station.node() && far->peer() == opener.station.node()));
  CHECK(near->address().starts_with("127.0.0.1:"));

  const Bytes pool = other.pool->bytes();
  std::vector<Bytes> mixed(1024);
  for (std::size_t i = 0; i < mixed.size(); ++i) mixed[i] = pool.subspan(i * 7, i * i % 20'011);
  CHECK(carries(*near, *far, mixed, false, 5000));
  CHECK(carries(*far, *near, {pool, pool.subspan(3, 100), pool.last(70'001), pool, pool}, true));
  const std::string outside(100'000, 'o');
  CHECK(carries(*far, *near, {as_stretch(outside)}, true));
  std::array<std::byte, 1> room{};
  const Result<std::size_t> nothing = near->receive(room);
  CHECK((nothing.ok() && *nothing == 0));
}

TEST_CASE("what a read leaves behind while a callback waits still brings that callback") {
  const StreamPair pair(GENERATE("untrusted", "trusted"));
  const StreamPointer near = pair.follower.open(pair.leader);
  const StreamPointer far = pair.leader.next();
  const auto readable = std::make_shared<std::promise<void>>();
  // The stream's thread is held in a callback, so that it cannot see the bytes first.
  std::promise<void> has_read;
  const auto is_held = std::make_shared<std::promise<void>>();
  near->when_writable([is_held, release = has_read.get_future().share()] {
    is_held->set_value();
    release.wait();
  });
  is_held->get_future().get();
  near->when_readable([readable] { readable->set_value(); });

  CHECK(send_all(*far, {as_stretch("two")}).ok());
  std::array<std::byte, 1> room{};
  CHECK(eventually([&] { return *near->receive(room) == 1; }));
  has_read.set_value();
  const std::future<void> called = readable->get_future();
  REQUIRE(eventually([&] { return called.wait_for(0s) == std::future_status::ready; }));
  CHECK(*receive_all(*near, 2) == "wo");
}

TEST_CASE("a stream whose other end is gone fails for good, and raises no SIGPIPE") {
  const StreamPair pair(GENERATE("untrusted", "trusted"));
  const StreamPointer near = pair.follower.open(pair.leader);
  pair.leader.next().reset();

  const auto before = std::signal(SIGPIPE, SIG_DFL);
  const std::vector<Bytes> much(64, pair.follower.pool->bytes());
  CHECK(send_all(*near, much, true).code() == Code::unreachable);
  CHECK(send_all(*near, much, true).code() == Code::unreachable);
  CHECK(receive_all(*near, 1).code() == Code::unreachable);
  await(*near, &Stream::when_writable);
  (void)std::signal(SIGPIPE, before);
}

TEST_CASE("lending to a socket that is shut down raises no SIGPIPE") {
  const StreamPair pair("trusted");
  const StreamPointer near = pair.follower.open(pair.leader);
  for (const auto& [entry, target] : open_descriptors()) {
    const int socket = std::stoi(std::filesystem::path(entry).filename());
    linger option{};
    socklen_t size_bytes = sizeof option;
    getsockopt(socket, SOL_SOCKET, SO_LINGER, &option, &size_bytes);
    if (option.l_onoff != 0) shutdown(socket, SHUT_WR);
  }
  const auto before = std::signal(SIGPIPE, SIG_DFL);
  CHECK_THAT(near->lend(pair.follower.pool->bytes(), false).message(), says("pipe"));
  (void)std::signal(SIGPIPE, before);
}

TEST_CASE("an open that fails names the address and the cause") {
  const StreamPair pair("untrusted");
  const std::string address = pair.follower.address();
  const auto open = [&](core::cluster::NodeId node, const std::string& at) {
    const auto stream = pair.leader.open(node, at);
    CHECK(stream.code() == Code::unreachable);
    return stream.message();
  };
  CHECK_THAT(open(2, address), says(address) && says("another node"));
  const std::string closed = PlainPort().address;
  CHECK_THAT(open(2, closed), says(closed) && says("refused"));
  const std::string bad = GENERATE("", "localhost:1", "127.0.0.1", ",,", "[::1", "/a/path");
  CHECK_THAT(open(2, bad), says("not a numeric address"));
  CHECK(pair.leader.open(pair.follower.station.node(), closed + "," + address).ok());
}

TEST_CASE("a silent first endpoint never keeps a node from trying the next") {
  const StreamPair pair("untrusted");
  config::Settings settings = pair.following("untrusted");
  settings.timeouts.peer = 100ms;
  const StreamNode hasty(settings);
  const PlainPort silent;
  const auto opens = [&](const std::string& second) {
    return hasty.open(pair.follower.station.node(), silent.address + "," + second).ok();
  };
  // After this the silent endpoint is taken to be slow, and gets overtime.
  CHECK(!opens(PlainPort().address));
  CHECK(eventually([&] { return opens(pair.follower.address()); }));
}

TEST_CASE("a port for blocks takes no control link, and only a node with a pool has one") {
  const StreamPair pair("untrusted");
  CHECK_THAT(Station(pair.site.settings).connect(pair.follower.address()).message(),
             says("port for blocks"));
  CHECK(pair.follower.waiting() == 0);

  config::Settings settings = pair.site.listening();
  settings.memory.size_bytes = 0;
  StreamNode without_pool(settings);
  const std::string port = without_pool.station.lead();
  CHECK(without_pool.address().empty());
  CHECK_THAT(pair.follower.open(without_pool.station.node(), port).message(),
             says("not for blocks"));
  CHECK(Station(pair.site.settings).streams() == nullptr);
}

TEST_CASE(
    "a leader is reached at the port that was dialled, and also after it has handed that over") {
  StreamPair pair("untrusted");
  // A forwarded address leads to no other port than this.
  CHECK(pair.follower.open(pair.leader)->address() == pair.port);
  const std::string address = pair.leader.address();
  REQUIRE(pair.leader.station.elect(core::cluster::Stance::abstain).ok());
  config::Settings settings = pair.site.settings;
  settings.cluster.listen = pair.port;
  StreamNode successor(settings);
  if (GENERATE(false, true)) successor.station.lead();
  CHECK(pair.follower.open(pair.leader.station.node(), address).message().empty());
}

TEST_CASE("a node that stops fails its streams, drops their callbacks and leaves no descriptor") {
  const std::size_t descriptors = descriptors_of("");
  {
    std::optional<StreamPair> pair(std::in_place, GENERATE("untrusted", "trusted"));
    const StreamPointer near = pair->follower.open(pair->leader);
    const StreamPointer far = pair->leader.next();
    CHECK(in_child([] { return descriptors_of("socket:"); }) == 0);
    const auto token = std::make_shared<int>();
    near->when_readable([token] {});
    pair.reset();
    far->when_writable([token] {});
    CHECK(token.use_count() == 1);
    std::array<std::byte, 1> room{};
    CHECK(near->receive(room).code() == Code::unreachable);
    CHECK(far->lend(as_stretch("late"), false).code() == Code::unreachable);
  }
  CHECK(descriptors_of("") == descriptors);
}

/// Offers a text, and sends the other end's offer back over TCP as soon as it has it.
class EchoingUpgrade final : public net::StreamUpgrade {
 public:
  explicit EchoingUpgrade(std::string text) : text_(std::move(text)) {}

  std::unique_ptr<Offer> offer(core::cluster::NodeId /*peer*/, bool /*is_opener*/) override {
    ++offers;
    return std::make_unique<TextOffer>(text_);
  }
  std::string obstacle() override { return {}; }
  void stop() override {}

  std::atomic<int> offers{0};

 private:
  class TextOffer final : public Offer {
   public:
    explicit TextOffer(std::string text) : text_(std::move(text)) {}

    [[nodiscard]] std::string bytes() const override { return text_; }
    void complete(std::string theirs, StreamPointer tcp,
                  std::chrono::steady_clock::time_point /*deadline*/, Upgraded upgraded) override {
      const Bytes end = as_stretch(theirs).last(4);
      (void)tcp->send({&end, 1}, false);
      upgraded(std::move(tcp));
    }

   private:
    std::string text_;
  };

  std::string text_;
};

TEST_CASE("offers are exchanged between trusting ends, and what follows them is not lost") {
  const std::string padding(GENERATE(0, net::StreamUpgrade::max_offer_bytes - 4), '.');
  const auto leaders = std::make_shared<EchoingUpgrade>(padding + "lead");
  const auto followers = std::make_shared<EchoingUpgrade>(padding + "foll");

  SECTION("both make one") {
    const StreamPair pair("trusted", "trusted", leaders, followers);
    for (int round = 0; round < 20; ++round) {
      const StreamPointer near = pair.follower.open(pair.leader);
      const StreamPointer far = pair.leader.next();
      CHECK(*receive_all(*near, 4) == "foll");
      CHECK(*receive_all(*far, 4) == "lead");
    }
  }
  SECTION("one makes none, or does not trust the network") {
    const std::string network = GENERATE("untrusted", "trusted");
    const StreamPair pair("trusted", network, leaders);
    const StreamPointer near = pair.follower.open(pair.leader);
    CHECK(carries(*pair.leader.next(), *near, {as_stretch("no echo")}));
    CHECK(leaders->offers == (network == "trusted" ? 1 : 0));
  }
}

TEST_CASE("TLS goes on when its keys are renewed") {
  using net::TlsStream;
  const Site site;
  const std::string path = site.path("own.pem");
  REQUIRE(net::write_new_credential(path).ok());
  const auto context =
      net::make_tls_context(net::read_small_file(AT_FDCWD, path).value_or(""), path);
  const PlainPort port;
  TlsStream client(*context, plain_connection(port.address), TlsStream::Role::client, 3);
  TlsStream server(*context, port.accept(), TlsStream::Role::server);
  const auto is_done = [](TlsStream& end) {
    end.became_readable();
    return end.handshake() == TlsStream::Progress::done;
  };
  REQUIRE(eventually([&] { return (is_done(client) ? 1 : 0) + (is_done(server) ? 1 : 0) == 2; }));

  const std::string text = "a record";
  std::set<std::size_t> sizes;
  for (int round = 0; round < 10; ++round) {
    REQUIRE(client.seal(text) == TlsStream::Progress::done);
    sizes.insert(client.unsent_bytes());
    REQUIRE(client.send_unsent() == TlsStream::Progress::done);
    std::string got(text.size(), '\0');
    std::span<char> rest(got);
    REQUIRE(eventually([&] {
      server.became_readable();
      return server.read(rest) != TlsStream::Progress::blocked;
    }));
    CHECK(got == text);
  }
  // Some of the records have had a key update before them.
  CHECK(sizes.size() == 2);
}

}  // namespace
}  // namespace kvactor::test
