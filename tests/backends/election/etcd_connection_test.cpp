#include <filesystem>

#include <openssl/crypto.h>

#include "app/process/scratch_folder.hpp"
#include "tests/backends/election/candidate.hpp"
#include "tests/backends/http/fake_server.hpp"
#include "tests/support/exit.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

/// Two authorities, `ca` and `other`, and from the first a `server` at 127.0.0.1 and a `client`.
/// The first also signs the intermediate authority `middle`, which signs a `leaf` at 127.0.0.1.
class Certificates {
 public:
  Certificates() {
    make("ca", "");
    make("other", "");
    const std::string issued = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
    make("server", issued + " -addext subjectAltName=IP:127.0.0.1");
    make("client", issued);
    make("middle", "-CA ca.crt -CAkey ca.key");
    make("leaf", "-CA middle.crt -CAkey middle.key -addext subjectAltName=IP:127.0.0.1");
    run("cat leaf.crt middle.crt >chain.crt");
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

  app::ScratchFolder folder_{std::filesystem::temp_directory_path()};
};

}  // namespace

TEST_CASE("garbage from an endpoint is an error") {
  const auto [answer, cause] = GENERATE(table<std::string, std::string>({
      {"", "closed the connection"},
      {"SSH-2.0\r\n", "not HTTP"},
      {"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{", "cut short"},
      {"HTTP/1.1 200 " + std::string(100'000, 'x') + "\r\n", "longer than"},
      {http_response("", "200 " + std::string(8000, 'x')), "not that of etcd"},
      {http_response(std::string(100'000, ' ')), "longer than"},
      {http_response(std::string(3000, '[') + std::string(3000, ']')), "not that of etcd"},
      {http_response("{}"), "not that of etcd"},
      {"HTTP/1.1 404 No\r\n\r\nuntil the end", "404: until the end)"},
      {"HTTP/1.1 404 No\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n",
       "404: ab)"},
      {http_response(R"({"header":{},"kvs":7})"), "not that of etcd"},
      {http_response(R"({"header":{},"kvs":[{"value":"*"}]})"), "not that of etcd"},
      {http_response(R"({"header":{},"kvs":[{"value":"YTox","lease":"x"}]})"), "not that of etcd"},
      {http_response(R"({"header":{},"kvs":[{}]})"), "holds no address"},
      {http_response(R"({"error":"x","message":"etcdserver: no leader"})", "503 No"),
       "etcdserver: no"},
      {http_response(R"({"error":{"message":"etcdserver: stopped"}})"), "etcdserver: stopped"},
      {http_response("moved\x1b", "302 Found"), "HTTP status 302: moved)"},
  }));
  const FakeServer server([bytes = answer](int connection) { say(connection, bytes); });
  const auto polled = candidate(standing_as("a:1", {server.address()}))->poll();
  CHECK(polled.code() == Code::unreachable);
  CHECK_THAT(polled.message(), says(cause));
}

TEST_CASE("an answer that trickles does not extend the timeout") {
  const FakeServer server([](int connection) {
    say(connection, "HTTP/1.1 200 ");
    while (say(connection, "K")) std::this_thread::sleep_for(50ms);
  });
  auto settings = standing_as("a:1", {server.address()});
  settings.lease = 1s;
  CHECK_THAT(candidate(settings)->poll().message(), says("no answer in time"));
}

TEST_CASE("interrupt ends a poll that waits, and every later one") {
  Candidate node;
  const FakeServer server([&](int connection) {
    node->interrupt();
    char byte = 0;
    recv(connection, &byte, 1, 0);
  });
  node = candidate(standing_as("a:1", {server.address()}));
  CHECK(node->poll().code() == Code::cancelled);
  CHECK(node->poll().code() == Code::cancelled);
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
  CHECK_THAT(refusal(with("ca.crt client.key client.crt", by_name)),
             says("does not accept its certificate") && says("'localhost'"));
  CHECK_THAT(refusal(with("ca.crt", etcd.address())), says("it refused TLS"));
  CHECK_THAT(refusal(with("ca.crt other.key other.crt", etcd.address())), says("it refused TLS"));
  const auto plain = candidate(standing_as("a:1", {etcd.address()}))->poll();
  CHECK(plain.code() == Code::unreachable);
  CHECK_THAT(plain.message(), says("for TLS, set cluster.etcd_credential"));
}

TEST_CASE("an authority alone is enough for an etcd that asks for no certificate") {
  const Certificates files;
  const Etcd etcd({files.path("server.crt"), files.path("server.key"), ""});
  auto settings = standing_as("a:1", {etcd.address()});
  settings.credential = files.path("ca.crt");
  CHECK(leader_for(candidate(settings)) == "me");
}

TEST_CASE(
    "an intermediate authority can be trusted alone, and is sent with the client's certificate") {
  const Certificates files;
  const Etcd etcd({files.path("chain.crt"), files.path("leaf.key"), files.path("ca.crt")});
  auto settings = standing_as("a:1", {etcd.address()});
  settings.credential = files.pem("leaf.key middle.crt leaf.crt");
  CHECK(leader_for(candidate(settings)) == "me");
}

TEST_CASE("a server that hangs up in the TLS handshake has not refused the credential") {
  const Certificates files;
  const FakeServer server([](int /*connection*/) {});
  auto settings = standing_as("a:1", {server.address()});
  settings.credential = files.path("ca.crt");
  const auto polled = candidate(settings)->poll();
  CHECK(polled.code() == Code::unreachable);
  CHECK_THAT(polled.message(), says("does it serve plain HTTP?"));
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
  CHECK_THAT(answer.message(), says("does not accept its certificate") && says("'127.0.0.1'"));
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
