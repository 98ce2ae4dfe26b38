#include <optional>
#include <vector>

#include <fcntl.h>
#include <sys/resource.h>

#include "backends/file/small_files.hpp"
#include "backends/tls/credential.hpp"
#include "backends/tls/greeting.hpp"
#include "backends/tls/handshakes.hpp"
#include "tests/runtime/links/sockets.hpp"
#include "tests/runtime/links/station.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
namespace net = backends::net;
using Progress = net::TlsStream::Progress;

std::string pattern(std::size_t size_bytes) {
  std::string text(size_bytes, '\0');
  for (std::size_t i = 0; i < size_bytes; ++i) text[i] = static_cast<char>(i % 251);
  return text;
}

/// A member that sends this in place of its greeting, then its traits, and then nothing.
std::unique_ptr<net::TlsStream> greet_with(const Site& site, const PlainPort& port,
                                           const net::Greeting& greeting) {
  const std::string path = site.settings.cluster.folder.value_or("") + "/credential.pem";
  const auto context =
      net::make_tls_context(net::read_small_file(AT_FDCWD, path).value_or(""), path);
  auto stream =
      std::make_unique<net::TlsStream>(*context, port.accept(), net::TlsStream::Role::server);
  while (stream->handshake() == Progress::blocked) {
    wait_until_ready(stream->descriptor());
    stream->became_readable();
  }
  const std::string text = std::string(greeting.begin(), greeting.end()) +
                           net::Traits{.carries_control = true}.to_byte();
  std::span<const char> rest(text);
  stream->write(rest);
  return stream;
}

TEST_CASE("messages of any size reach a published actor and come back") {
  const Site site;
  Station leader(GENERATE(true, false) ? site.listening() : site.settings);
  Station follower(site.settings);
  REQUIRE(follower.connect(leader.lead()).message().empty());

  CHECK(follower.echoes(""));
  CHECK(follower.echoes("small", 2000));
  for (const std::size_t size_bytes : {16_KiB - 60, 16_KiB, 24_KiB, 64_KiB - 50, 64_KiB + 1}) {
    CHECK(follower.echoes(pattern(size_bytes), 10));
  }
  CHECK(follower.echoes(pattern(9_MiB), 3));
}

TEST_CASE("a caller's thread sends while replies arrive, and leaves what does not fit behind") {
  const Site site;
  Station leader(GENERATE(true, false) ? site.listening() : site.settings);
  Station follower(site.settings);
  REQUIRE(follower.connect(leader.lead()).message().empty());

  CHECK(follower.echoes_from_caller("small", 2000));
  CHECK(follower.echoes_from_caller(pattern(24_KiB), 200));
  CHECK(follower.echoes_from_caller(pattern(9_MiB), 3));
}

TEST_CASE("a host name is looked up, and each of its addresses is tried") {
  const Site site;
  Station leader(site.listening());
  Station follower(site.settings);
  REQUIRE(follower.connect(net::make_address("localhost", net::port_of(leader.lead()))).ok());
  CHECK(follower.echoes("hello"));
}

TEST_CASE("reconnecting works at once, and leaves nothing behind") {
  const Site site;
  Station leader(GENERATE(true, false) ? site.listening() : site.settings);
  Station follower(site.settings);
  const std::string address = leader.lead();
  const std::size_t sockets = descriptors_of("socket:");

  const bool disconnects = GENERATE(true, false);
  for (int round = 0; round < 100; ++round) {
    REQUIRE(follower.connect(address).message().empty());
    if (round > 0) REQUIRE(follower.sees_it_go());
    REQUIRE(follower.echoes("again"));
    if (disconnects) follower.disconnect();
  }
  follower.disconnect();
  CHECK(eventually([&] { return descriptors_of("socket:") == sockets; }));
  CHECK(leader.broker_entries() == 0);
  CHECK(follower.broker_entries() == 0);
}

TEST_CASE("a node that stops is seen to go, and leaves no descriptor") {
  const Site site;
  const std::size_t descriptors = descriptors_of("");
  {
    std::optional<Station> leader(site.listening());
    Station follower(site.settings);
    const std::string address = leader->lead();
    REQUIRE(follower.connect(address).ok());
    leader.reset();

    CHECK(follower.sees_it_go());
    const Status refused = follower.connect(address);
    CHECK(refused.code() == Code::unreachable);
    CHECK_THAT(refused.message(), says(address) && says("refused"));
  }
  CHECK(descriptors_of("") == descriptors);
}

TEST_CASE("a forked child has none of the sockets, and the links go on") {
  const Site site;
  const std::size_t sockets = descriptors_of("socket:");
  Station leader(site.settings);
  Station follower(site.settings);
  REQUIRE(follower.connect(leader.lead()).ok());
  CHECK(in_child([&] { return descriptors_of("socket:") - sockets + descriptors_of(".lock"); }) ==
        0);
  CHECK(follower.echoes("still here"));
}

TEST_CASE("strangers on the port do not keep members out") {
  Site site;
  Station leader(site.listening());
  Station member(site.settings);
  Station latecomer(site.settings);
  const std::string address = leader.lead();
  REQUIRE(member.connect(address).ok());

  std::vector<backends::Descriptor> stalled(net::Handshakes::max_pending + 20);
  for (auto& socket : stalled) socket = plain_connection(address);
  say(stalled.back(), "\x16\x03\x01");
  for (std::size_t i = 0; i < 20; ++i) CHECK(eventually([&] { return is_hung_up(stalled[i]); }));
  CHECK_FALSE(is_hung_up(stalled.back()));

  for (const std::string& garbage : {std::string("GET / HTTP/1.1\r\n\r\n"), pattern(100'000)}) {
    const auto socket = plain_connection(address);
    say(socket, garbage);
    CHECK(eventually([&] { return is_hung_up(socket); }));
  }
  site.settings.cluster.credential = site.path("other.pem");
  REQUIRE(net::write_new_credential(site.path("other.pem")).ok());
  CHECK(Station(site.settings).connect(address).code() == Code::bad_credential);

  CHECK(member.echoes("a member"));
  REQUIRE(latecomer.connect(address).ok());
  CHECK(latecomer.echoes("a new member"));
}

TEST_CASE("a connection that says nothing is dropped") {
  Site site;
  site.settings.timeouts.peer = 50ms;
  Station leader(site.listening());
  const auto socket = plain_connection(leader.lead());
  CHECK(eventually([&] { return is_hung_up(socket); }));
}

TEST_CASE("a leader that ran out of descriptors accepts again") {
  const Site site;
  Station leader(site.listening());
  Station follower(site.settings);
  const std::string address = leader.lead();
  const net::Endpoint endpoint = net::resolve(address)->front();
  const backends::Descriptor first = plain_connection(address);
  REQUIRE(follower.connect(address).ok());
  const backends::Descriptor second([] { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); });

  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const int first_free = backends::Descriptor([] { return dup(0); }).get();
  const rlimit exhausted{static_cast<rlim_t>(first_free), before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &exhausted);
  const bool connected = connect(second.get(), endpoint.get(), endpoint.size_bytes()) == 0;
  const bool made_room = eventually([&] { return is_hung_up(first); });
  setrlimit(RLIMIT_NOFILE, &before);

  CHECK(connected);
  CHECK(made_room);
  CHECK(follower.connect(address).ok());
}

TEST_CASE("a connect to something else says what it found") {
  Site site;
  const PlainPort port;
  const auto attempt = [&](const auto& serve) {
    Station follower(site.settings);
    auto server = std::async(std::launch::async, serve);
    return follower.connect(port.address);
  };

  SECTION("another protocol") {
    const Status status = attempt([&] {
      auto socket = port.accept();
      say(socket, "-ERR unknown command\r\n");
      return socket;
    });
    CHECK(status.code() == Code::unreachable);
    CHECK_THAT(status.message(), says(port.address) && says("speaks another protocol"));
  }
  SECTION("another link version") {
    const Status status =
        attempt([&] { return greet_with(site, port, net::make_greeting(7, 99)); });
    CHECK(status.code() == Code::incompatible);
    CHECK_THAT(status.message(), says("version is 99"));
  }
  SECTION("a member that hangs up after its greeting") {
    const Status status = attempt([&] { greet_with(site, port, net::make_greeting(7)); });
    CHECK(status.code() == Code::unreachable);
  }
  SECTION("silence, before or after the greeting") {
    site.settings.timeouts.peer = 300ms;
    const bool greets = GENERATE(false, true);
    const Status status =
        attempt([&] { return greets ? greet_with(site, port, net::make_greeting(7)) : nullptr; });
    CHECK(status.code() == Code::unreachable);
    CHECK_THAT(status.message(), says("timeouts.peer"));
  }
  SECTION("itself") {
    Station leader(site.listening());
    CHECK_THAT(leader.connect(leader.lead()).message(), says("this node itself"));
  }
}

TEST_CASE("a node stops while a connect is waiting for ever") {
  Site site;
  site.settings.timeouts.peer = forever;
  const PlainPort port;
  std::optional<Station> follower(site.settings);
  follower->start_connecting(port.address);
  if (GENERATE(false, true)) {
    const auto stream = greet_with(site, port, net::make_greeting(7));
    REQUIRE(eventually([&] { return follower->broker_entries() > 0; }));
    follower.reset();
  } else {
    const auto socket = port.accept();
    follower.reset();
    CHECK(eventually([&] { return is_hung_up(socket); }));
  }
}

}  // namespace
}  // namespace kvactor::test
