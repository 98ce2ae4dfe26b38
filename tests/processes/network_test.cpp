// What real nodes put on the network, where they listen, and who can reach them.

#include <csignal>
#include <fstream>

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <openssl/ssl.h>

#include "backends/tls/greeting.hpp"
#include "backends/tls/openssl.hpp"
#include "tests/processes/engine.hpp"
#include "tests/processes/lan.hpp"
#include "tests/processes/site.hpp"
#include "tests/runtime/links/sockets.hpp"

namespace kvactor::test {
namespace {

using enum Code;
namespace net = backends::net;

bool may_make_hosts() {
  if (Lan::is_allowed()) return true;
  WARN("skipped: this process may not make network namespaces");
  return false;
}

/// Three hosts, each with a docker0. The leader listens on every address of the first, whose name
/// is 127.0.1.1 there, as on Debian.
class NamedHosts {
 public:
  NamedHosts(Lan::Versions versions, std::string network, Duration silence = long_silence)
      : versions_(versions), network_(std::move(network)), lan_(versions), site_(silence) {
    for (std::size_t host = 0; host < 3; ++host) {
      lan_.add_docker_bridge(host);
      std::ofstream(names_of(host))
          << (host == 0 ? "127.0.1.1" : lan_.address_seen_from(host, 0)) << " node-a\n";
    }
  }

  [[nodiscard]] Config member(std::size_t host) const {
    Config config = site_.member(static_cast<int>(host));
    config.cluster.leader = "node-a:7400";
    config.cluster.listen.reset();
    config.cluster.network = network_;
    return config;
  }

  [[nodiscard]] Config leader() const {
    Config config = member(0);
    config.cluster.listen = versions_ == Lan::Versions::ipv4 ? "0.0.0.0:7400" : "[::]:7400";
    return config;
  }

  [[nodiscard]] std::function<bool()> entrance(std::size_t host) const {
    return [enter = lan_.entrance(host), names = names_of(host)] {
      return enter() && mount(names.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr) == 0;
    };
  }

  [[nodiscard]] const Lan& lan() const { return lan_; }

 private:
  [[nodiscard]] std::string names_of(std::size_t host) const {
    return site_.path("hosts" + std::to_string(host));
  }

  Lan::Versions versions_;
  std::string network_;
  Lan lan_;
  Site site_;
};

Lan::Versions any_versions() {
  return GENERATE(Lan::Versions::ipv4, Lan::Versions::ipv6, Lan::Versions::both);
}

TEST_CASE("blocks go wherever control does, beside a docker0 and with a name that is loopback") {
  if (!may_make_hosts()) return;
  const Lan::Versions versions = any_versions();
  const std::string network = GENERATE("untrusted", "trusted");
  CAPTURE(versions, network);
  const NamedHosts hosts(versions, network);
  Node leader(hosts.leader(), hosts.entrance(0));
  Node beside_leader(hosts.member(0), hosts.entrance(0));
  Node second(hosts.member(1), hosts.entrance(1));
  Node third(hosts.member(2), hosts.entrance(2));
  for (Node* writer : {&leader, &beside_leader, &second, &third}) {
    for (Node* reader : {&leader, &beside_leader, &second, &third}) CHECK(shares(*writer, *reader));
  }
  CHECK(third.statistics().cluster.received_bytes == 3 * chain_bytes);
  for (const std::string& port : second.ports()) {
    CHECK_THAT(port, says("192.0.2.2:") || says("[2001:db8::2]:"));
  }
}

/// Keeps every packet that crosses the hub of a LAN.
class Capture {
 public:
  explicit Capture(const Lan& lan) {
    lan.at_hub([this] {
      socket_ = backends::Descriptor(
          [] { return socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, htons(ETH_P_ALL)); });
    });
    const int room_bytes = 64_MiB;
    REQUIRE(setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room_bytes, sizeof room_bytes) ==
            0);
  }

  /// The packets since the last call, one after another.
  [[nodiscard]] std::string take() const {
    std::string all;
    std::string packet(1_MiB, '\0');
    for (ssize_t got = 0;
         (got = recv(socket_.get(), packet.data(), packet.size(), MSG_DONTWAIT)) > 0;) {
      all.append(packet, 0, static_cast<std::size_t>(got));
    }
    return all;
  }

 private:
  backends::Descriptor socket_;
};

/// The share of some short samples of the chain's bytes that appear in the packets.
double share_in_the_clear(Chain chain, const std::string& packets) {
  constexpr std::size_t samples_per_block = 8;
  Blocks blocks = bytes_of(chain);
  std::size_t found = 0;
  for (std::size_t i = 0; i < chain_blocks * samples_per_block; ++i) {
    const auto& block = blocks[i / samples_per_block];
    const std::size_t offset = i % samples_per_block * (block.size() / samples_per_block) + 100;
    if (memmem(packets.data(), packets.size(), &block[offset], 16) != nullptr) ++found;
  }
  return static_cast<double>(found) / (chain_blocks * samples_per_block);
}

TEST_CASE("a capture holds no block's bytes, unless both ends trust the network") {
  if (!may_make_hosts()) return;
  const Lan::Versions versions = any_versions();
  const int trusting = GENERATE(0, 1, 2);
  CAPTURE(versions, trusting);
  const NamedHosts hosts(versions, "trusted");
  Config holders = hosts.leader();
  Config engines = without_pool(hosts.member(2));
  if (trusting < 2) engines.cluster.network.reset();
  if (trusting < 1) holders.cluster.network.reset();
  const Capture capture(hosts.lan());
  const Node holder(holders, hosts.entrance(0));
  Node engine(engines, hosts.entrance(2));

  const Chain chain = fresh_chain();
  for (const bool saves : {true, false}) {
    REQUIRE((saves ? engine.save(chain) : engine.load(chain)) == ok);
    const std::string packets = capture.take();
    CHECK(packets.size() > chain_bytes);
    const double share = share_in_the_clear(chain, packets);
    // The end of a packet may cut a sample in two.
    CHECK((trusting == 2 ? share > 0.75 : share == 0));
  }
}

// The sanitizers need descriptors of their own.
#ifndef __SANITIZE_ADDRESS__
TEST_CASE("a node that was out of descriptors reads, and is read, again") {
  if (!may_make_hosts()) return;
  const Lan::Versions versions = any_versions();
  CAPTURE(versions);
  const NamedHosts hosts(versions, "untrusted", short_silence);
  Node leader(hosts.leader(), hosts.entrance(0));
  Node starved(hosts.member(1), hosts.entrance(1));
  const Chain leaders = fresh_chain();
  const Chain own = fresh_chain();
  REQUIRE(leader.save(leaders) == ok);
  REQUIRE(starved.save(own) == ok);

  starved.use_up_descriptors();
  CHECK(starved.load(leaders) != ok);
  CHECK(leader.load(own) != ok);
  starved.free_descriptors();

  Node latecomer(hosts.member(2), hosts.entrance(2));
  for (Node* other : {&latecomer, &leader}) {
    CHECK(comes_to_share(starved, *other));
    CHECK(comes_to_share(*other, starved));
  }
}
#endif

TEST_CASE("only a node with a pool and an address listens, and loopback stays loopback") {
  const Site site;
  const Site other_site;
  Config following = site.member(1);
  following.cluster.listen = GENERATE(as<std::optional<std::string>>(), std::nullopt, "0.0.0.0:0");
  Node leader(site.leader());
  Node follower(following);
  Node engine(without_pool(site.member(2)));
  Node named(other_site.neighbour());
  CHECK(leader.ports().size() == 2);
  CHECK(follower.ports().size() == 1);
  for (Node* node : {&leader, &follower}) {
    for (const std::string& port : node->ports()) CHECK(port.starts_with("127.0.0.1:"));
  }
  CHECK(engine.ports().empty());
  CHECK(named.ports().empty());
}

/// What a member that wants blocks sends first.
std::string request_for_blocks() {
  const net::Greeting greeting = net::make_greeting(7);
  return std::string(greeting.begin(), greeting.end()) +
         net::Traits{.carries_blocks = true, .trusts_network = true}.to_byte() +
         std::string(2, '\0');
}

/// Whether a TLS client that accepts any server is told anything. It shows the certificate in
/// `credential`, if there is one.
bool is_answered_over_tls(const std::string& port, const std::optional<std::string>& credential) {
  const int status = in_child([&] {
    (void)std::signal(SIGPIPE, SIG_IGN);
    const backends::Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_client_method()));
    if (credential &&
        (SSL_CTX_use_certificate_chain_file(context.get(), credential->c_str()) != 1 ||
         SSL_CTX_use_PrivateKey_file(context.get(), credential->c_str(), SSL_FILETYPE_PEM) != 1)) {
      return 2;
    }
    const backends::Descriptor connection = plain_connection(port);
    const backends::Owned<SSL, SSL_free> ssl(SSL_new(context.get()));
    fcntl(connection.get(), F_SETFL, 0);
    SSL_set_fd(ssl.get(), connection.get());
    SSL_set_alpn_protos(ssl.get(), reinterpret_cast<const unsigned char*>("\x07kvactor"), 8);
    // A TLS 1.3 client ends its handshake before the server has judged it.
    if (SSL_connect(ssl.get()) != 1) return 2;
    const std::string request = request_for_blocks();
    SSL_write(ssl.get(), request.data(), static_cast<int>(request.size()));
    char first = 0;
    return SSL_read(ssl.get(), &first, 1) == 1 ? 1 : 0;
  });
  REQUIRE((status == 0 || status == 1));
  return status == 1;
}

/// How many bytes arrive until the other end hangs up.
std::size_t answer_bytes(const backends::Descriptor& connection) {
  std::array<char, 4096> room{};
  for (std::size_t total_bytes = 0;;) {
    wait_until_ready(connection.get());
    const ssize_t got = recv(connection.get(), room.data(), room.size(), 0);
    if (got <= 0) return total_bytes;
    total_bytes += static_cast<std::size_t>(got);
  }
}

TEST_CASE("a stranger at any port reads nothing, writes nothing and crashes nothing") {
  const std::string network = GENERATE("untrusted", "trusted");
  CAPTURE(network);
  const Site site(short_silence);
  const Site elsewhere;
  const auto on_network = [&](Config config) {
    config.cluster.network = network;
    return config;
  };
  Node leader(on_network(site.leader()));
  Node member(on_network(site.member(1)));
  const Chain leaders = fresh_chain();
  const Chain members = fresh_chain();
  REQUIRE(leader.save(leaders) == ok);
  REQUIRE(member.save(members) == ok);
  std::vector<std::string> ports = leader.ports();
  ports.push_back(member.ports().at(0));

  constexpr std::size_t tls_alert_bytes = 7;
  std::vector<backends::Descriptor> silent;
  for (const std::string& port : ports) {
    CAPTURE(port);
    for (int i = 0; i < 150; ++i) silent.push_back(plain_connection(port));
    for (const std::string& garbage :
         {request_for_blocks(), std::string(64_KiB, '\xff'), std::string(99, '\0')}) {
      const backends::Descriptor connection = plain_connection(port);
      say(connection, garbage);
      CHECK(answer_bytes(connection) <= tls_alert_bytes);
    }
    CHECK_FALSE(is_answered_over_tls(port, std::nullopt));
    CHECK_FALSE(is_answered_over_tls(port, elsewhere.leader().cluster.credential));
    CHECK(is_answered_over_tls(port, site.leader().cluster.credential));
  }
  for (Node* node : {&leader, &member}) {
    const Statistics::Cluster moved = node->statistics().cluster;
    CHECK(moved.sent_bytes + moved.received_bytes == 0);
  }
  CHECK(eventually([&] { return member.load(leaders) == ok && leader.load(members) == ok; }));
  for (const backends::Descriptor& connection : silent) CHECK(answer_bytes(connection) == 0);
}

}  // namespace
}  // namespace kvactor::test
