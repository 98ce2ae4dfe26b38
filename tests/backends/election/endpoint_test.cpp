#include <array>
#include <filesystem>
#include <functional>

#include <openssl/crypto.h>
#include <sys/eventfd.h>

#include "backends/election/etcd/socket.hpp"
#include "bench/scratch_folder.hpp"
#include "tests/backends/election/candidate.hpp"
#include "tests/runtime/links/exit.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

/// Takes one connection, and runs `answer` on it once a request has come.
class Impostor {
 public:
  explicit Impostor(std::function<void(int)> answer) {
    REQUIRE(listen(port_.descriptor(), 1) == 0);
    thread_ = std::jthread([this, answer] {
      const int connection = accept(port_.descriptor(), nullptr, nullptr);
      std::array<char, 4096> request{};
      if (recv(connection, request.data(), request.size(), 0) > 0) answer(connection);
      close(connection);
    });
  }
  ~Impostor() { shutdown(port_.descriptor(), SHUT_RDWR); }

  [[nodiscard]] const std::string& address() const { return port_.address(); }

 private:
  LoopbackPort port_;
  std::jthread thread_;
};

bool say(int connection, const std::string& bytes) {
  return send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0;
}

std::string http(const std::string& body, const std::string& status = "200 OK") {
  return "HTTP/1.1 " + status + "\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" +
         body;
}

/// Two authorities, `ca` and `other`, and from the first a `server` at 127.0.0.1 and a `client`.
class Certificates {
 public:
  Certificates() {
    make("ca", "");
    make("other", "");
    const std::string issued = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
    make("server", issued + " -addext subjectAltName=IP:127.0.0.1");
    make("client", issued);
  }

  [[nodiscard]] std::string path(const std::string& name) const { return folder_.path() / name; }

  /// Joins files into one.
  [[nodiscard]] std::string pem(const std::string& names) const {
    run("cat " + names + " >joined.pem");
    return path("joined.pem");
  }

 private:
  void make(const std::string& name, const std::string& options) const {
    run("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=" + name +
        " -keyout " + name + ".key -out " + name + ".crt " + options + " 2>/dev/null");
  }

  void run(const std::string& command) const {
    REQUIRE(std::system(("cd '" + folder_.path().string() + "' && " + command).c_str()) == 0);
  }

  bench::ScratchFolder folder_{std::filesystem::temp_directory_path()};
};

}  // namespace

TEST_CASE("garbage from an endpoint is an error") {
  const auto [answer, cause] = GENERATE(table<std::string, std::string>({
      {"", "closed the connection"},
      {"SSH-2.0\r\n", "not HTTP"},
      {"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{", "cut short"},
      {"HTTP/1.1 200 " + std::string(100'000, 'x') + "\r\n", "longer than"},
      {http("", "200 " + std::string(8000, 'x')), "not that of etcd"},
      {http(std::string(100'000, ' ')), "longer than"},
      {http(std::string(3000, '[') + std::string(3000, ']')), "not that of etcd"},
      {http("{}"), "not that of etcd"},
      {"HTTP/1.1 404 No\r\n\r\nuntil the end", "404: until the end)"},
      {"HTTP/1.1 404 No\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n",
       "404: ab)"},
      {http(R"({"header":{},"kvs":7})"), "not that of etcd"},
      {http(R"({"header":{},"kvs":[{"value":"*"}]})"), "not that of etcd"},
      {http(R"({"header":{},"kvs":[{"value":"YTox","lease":"x"}]})"), "not that of etcd"},
      {http(R"({"header":{},"kvs":[{}]})"), "holds no address"},
      {http(R"({"error":"x","message":"etcdserver: no leader"})", "503 No"), "etcdserver: no"},
      {http(R"({"error":{"message":"etcdserver: stopped"}})"), "etcdserver: stopped"},
      {http("moved\x1b", "302 Found"), "HTTP status 302: moved)"},
  }));
  const Impostor impostor([bytes = answer](int connection) { say(connection, bytes); });
  const auto polled = candidate(standing_as("a:1", {impostor.address()}))->poll();
  CHECK(polled.code() == Code::unreachable);
  CHECK_THAT(polled.message(), says(cause));
}

TEST_CASE("an answer that trickles does not extend the timeout") {
  const Impostor impostor([](int connection) {
    say(connection, "HTTP/1.1 200 ");
    while (say(connection, "K")) std::this_thread::sleep_for(50ms);
  });
  auto settings = standing_as("a:1", {impostor.address()});
  settings.lease = 1s;
  CHECK_THAT(candidate(settings)->poll().message(), says("no answer in time"));
}

TEST_CASE("interrupt ends a poll that waits, and every later one") {
  Candidate node;
  const Impostor impostor([&](int connection) {
    node->interrupt();
    char byte = 0;
    recv(connection, &byte, 1, 0);
  });
  node = candidate(standing_as("a:1", {impostor.address()}));
  CHECK(node->poll().code() == Code::cancelled);
  CHECK(node->poll().code() == Code::cancelled);
}

TEST_CASE("no lookup begins after an interruption") {
  const auto interruption = backends::etcd::Descriptor::event();
  const auto address = backends::etcd::Address::parse("127.0.0.1:1");
  CHECK(address.look_up(interruption.number()) != nullptr);
  eventfd_write(interruption.number(), 1);
  CHECK_THROWS_WITH(address.look_up(interruption.number()), says("interrupted"));
}

TEST_CASE("an address that drops packets leaves time for the name's next") {
  using backends::etcd::Address;
  using backends::etcd::Socket;
  const LoopbackPort full;
  const LoopbackPort open;
  REQUIRE(listen(full.descriptor(), 0) == 0);
  REQUIRE(listen(open.descriptor(), 1) == 0);
  const auto first = Address::parse(full.address()).look_up(-1);
  const auto second = Address::parse(open.address()).look_up(-1);
  addrinfo both = *first;
  both.ai_next = second.get();
  // A listener whose backlog is full drops what comes next.
  const Socket filler(*first, {std::chrono::steady_clock::now() + 60s});

  CHECK_NOTHROW(Socket(both, {std::chrono::steady_clock::now() + 2s}));
}

TEST_CASE("a leader that is destroyed during exit gives up the lead") {
  const Etcd etcd;
  CHECK(in_child([&] {
          auto leader = candidate(standing_as("a:1", {etcd.address()}));
          const bool has_led = leader_for(leader) == "me";
          return exit_then([&] {
            leader = nullptr;
            return has_led;
          });
        }) == 1);
  CHECK(leader_for(candidate(standing_as("b:1", {etcd.address()}))) == "me");
}

TEST_CASE("an endpoint that is not HOST:PORT is refused") {
  const std::string bad = GENERATE("", "host", ":1", "host:0", "host:65536", "http://host:1");
  CHECK(backends::make_etcd_election(standing_as("a:1", {bad})).code() == Code::invalid_config);
  CHECK(backends::make_etcd_election(standing_as("a:1", {})).code() == Code::invalid_config);
}

TEST_CASE("over TLS each side checks the other") {
  const Certificates files;
  const Etcd etcd({files.path("server.crt"), files.path("server.key"), files.path("ca.crt")});
  const auto with = [&](const std::string& names, const std::string& endpoint) {
    auto settings = standing_as("a:1", {endpoint});
    settings.credential = files.pem(names);
    return candidate(settings);
  };
  const auto refusal = [](const Candidate& node) {
    const auto answer =
        poll_until(node, [](const Status& status) { return status.code() != Code::unreachable; });
    CHECK(answer.code() == Code::bad_credential);
    return answer.message();
  };

  const auto leader = with("ca.crt client.key client.crt", etcd.address());
  CHECK(leader_for(leader) == "me");
  CHECK(leader_for(with("client.crt other.crt ca.crt client.key", etcd.address())) == "a:1");

  CHECK_THAT(refusal(with("other.crt client.key client.crt", etcd.address())),
             says("does not accept its certificate") && says(etcd.address()));
  const auto by_name = "localhost" + etcd.address().substr(etcd.address().find(':'));
  CHECK_THAT(refusal(with("ca.crt client.key client.crt", by_name)), says("hostname mismatch"));
  CHECK_THAT(refusal(with("ca.crt", etcd.address())), says("it refused TLS"));
  CHECK_THAT(refusal(with("ca.crt other.key other.crt", etcd.address())), says("it refused TLS"));
  CHECK(candidate(standing_as("a:1", {etcd.address()}))->poll().code() == Code::unreachable);
}

TEST_CASE("an authority alone is enough for an etcd that asks for no certificate") {
  const Certificates files;
  const Etcd etcd({files.path("server.crt"), files.path("server.key"), ""});
  auto settings = standing_as("a:1", {etcd.address()});
  settings.credential = files.path("ca.crt");
  CHECK(leader_for(candidate(settings)) == "me");
}

TEST_CASE("an election leaves OpenSSL alone during exit") {
  const Certificates files;
  const Etcd etcd({files.path("server.crt"), files.path("server.key"), ""});
  auto settings = standing_as("a:1", {etcd.address()});
  settings.credential = files.path("ca.crt");
  CHECK(in_child([&] {
          auto leader = candidate(settings);
          const bool has_led = leader_for(leader) == "me";
          return exit_then([&] {
            OPENSSL_cleanup();
            const Code code = leader->poll().code();
            leader = nullptr;
            return has_led && code == Code::cancelled;
          });
        }) == 1);
}

TEST_CASE("a certificate for another IP address is refused") {
  const Certificates files;
  const Etcd etcd({files.path("client.crt"), files.path("client.key"), ""});
  auto settings = standing_as("a:1", {etcd.address()});
  settings.credential = files.path("ca.crt");
  const auto answer = poll_until(
      candidate(settings), [](const Status& status) { return status.code() != Code::unreachable; });
  CHECK_THAT(answer.message(), says("IP address mismatch"));
}

TEST_CASE("a bad credential file is refused before any connection") {
  const Certificates files;
  const LoopbackPort unused;
  const auto refusal = [&](const std::string& path) {
    auto settings = standing_as("a:1", {unused.address()});
    settings.credential = path;
    const auto made = backends::make_etcd_election(settings);
    CHECK(made.code() == Code::invalid_config);
    CHECK_THAT(made.message(), says(path));
    return made.message();
  };
  CHECK_THAT(refusal(files.path("absent")), says("No such file"));
  CHECK_THAT(refusal(files.path("")), says("cannot be read"));
  CHECK_THAT(refusal(files.pem("/dev/null")), says("no CA certificate"));
  CHECK_THAT(refusal(files.pem("client.key client.crt")), says("no CA certificate"));
  CHECK_THAT(refusal(files.pem("ca.crt client.key")), says("no certificate for it"));
}

}  // namespace kvactor::test
