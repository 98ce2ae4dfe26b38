#include "backends/http/client.hpp"

#include <cstdlib>
#include <fstream>

#include <dlfcn.h>
#include <netdb.h>
#include <poll.h>

#include "app/process/scratch_folder.hpp"
#include "backends/transport/endpoint.hpp"
#include "backends/transport/socket.hpp"
#include "tests/backends/http/fake_server.hpp"
#include "tests/support/process.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" int __real_getaddrinfo(const char*, const char*, const addrinfo*, addrinfo**);

/// Gives the name `two.test` the addresses 127.0.0.2 and 127.0.0.1, in that order.
extern "C" int __wrap_getaddrinfo(const char* host, const char* port, const addrinfo* hints,
                                  addrinfo** found) {
  if (std::string_view(host) != "two.test") return __real_getaddrinfo(host, port, hints, found);
  const int error = __real_getaddrinfo("127.0.0.2", port, hints, found);
  return error != 0 ? error : __real_getaddrinfo("127.0.0.1", port, hints, &(*found)->ai_next);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace kvactor::test {
namespace {

namespace http = backends::http;
namespace net = backends::net;

std::unique_ptr<http::Client> plain_client() {
  auto made = http::make_client(std::nullopt);
  INFO(made.message());
  REQUIRE(made.ok());
  return *std::move(made);
}

http::Request request_to(const std::string& server) {
  return {.server = server,
          .path = "/path",
          .headers = {},
          .body = "body",
          .timeout = std::chrono::seconds(60),
          .max_response_bytes = 4096};
}

/// Answers the first request with "first", and echoes each later one.
void echo_after_first(int connection) {
  for (std::string body = "first"; !body.empty(); body = receive_request(connection)) {
    say(connection, http_response(body));
  }
}

/// A port that counts as visited once anything has connected to it.
class Bystander {
 public:
  Bystander() { REQUIRE(listen(port_.descriptor(), 8) == 0); }

  [[nodiscard]] const std::string& address() const { return port_.address(); }
  [[nodiscard]] bool was_visited() const {
    pollfd watched{port_.descriptor(), POLLIN, 0};
    return poll(&watched, 1, 0) > 0;
  }

 private:
  LoopbackPort port_;
};

/// Runs one of this program's hidden tests in a new process, with these variables.
bool passes_in_new_process(const std::string& variables, const std::string& test) {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  return std::system((variables + " '" + program + "' '" + test + "'").c_str()) == 0;
}

bool is_curl_loaded() {
  return dlopen("libcurl.so.4", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

}  // namespace

TEST_CASE("requests share one connection, and carry their path, headers and body") {
  const FakeServer server(echo_after_first);
  const auto client = plain_client();
  auto request = request_to(server.address());
  request.headers = {"One: 1", "Two: 2"};
  CHECK(client->send(request)->body == "first");
  const auto second = client->send(request);
  CHECK(second->status == 200);
  CHECK_THAT(second->body, says("POST /path HTTP/1.1\r\nHost: " + server.address()) &&
                               says("One: 1\r\nTwo: 2\r\n") && says("\r\n\r\nbody"));
}

TEST_CASE("an address that drops packets leaves time for the name's next") {
  const FakeServer server(echo_after_first);
  const auto port = net::port_of(server.address());
  const net::Endpoint first = net::resolve(net::make_address("127.0.0.2", port))->at(0);
  // A listener whose backlog is full drops what comes next.
  const auto full = net::bind_socket(first);
  REQUIRE(listen(full.get(), 0) == 0);
  const auto filler = net::start_connecting(first);

  auto request = request_to(net::make_address("two.test", port));
  request.timeout = std::chrono::seconds(4);
  const auto response = plain_client()->send(request);
  INFO(response.message());
  CHECK(response->body == "first");
}

TEST_CASE("a redirect is not followed") {
  const Bystander target;
  const FakeServer server([&](int connection) {
    say(connection, http_response("", "307 Moved\r\nLocation: http://" + target.address()));
  });
  CHECK(plain_client()->send(request_to(server.address()))->status == 307);
  CHECK_FALSE(target.was_visited());
}

TEST_CASE("proxy variables and .netrc have no effect") {
  const Bystander proxy;
  const app::ScratchFolder home(std::filesystem::temp_directory_path());
  std::ofstream(home.path() / ".netrc") << "default login user password secret\n";
  CHECK(passes_in_new_process("no_proxy= NO_PROXY= http_proxy=" + proxy.address() + " ALL_PROXY=" +
                                  proxy.address() + " HOME='" + home.path().string() + "'",
                              "a request has no password"));
  CHECK_FALSE(proxy.was_visited());
}

TEST_CASE("a request has no password", "[.]") {
  const FakeServer server(echo_after_first);
  const auto client = plain_client();
  REQUIRE(client->send(request_to(server.address())).ok());
  CHECK_THAT(client->send(request_to(server.address()))->body,
             says("POST /path") && !says("Authorization"));
}

TEST_CASE("after an interruption, only a request that ignores it is sent") {
  const Bystander unvisited;
  const FakeServer server(echo_after_first);
  const auto client = plain_client();
  client->interrupt();
  CHECK(client->send(request_to(unvisited.address())).code() == Code::cancelled);
  CHECK_FALSE(unvisited.was_visited());
  // A lookup of this would fail, with another code.
  CHECK(client->send(request_to(":1")).code() == Code::cancelled);

  auto request = request_to(server.address());
  request.is_interruptible = false;
  CHECK(client->send(request)->body == "first");
}

TEST_CASE("a client's descriptors do not survive exec, and end with it") {
  const FakeServer server(echo_after_first);
  const auto before = open_descriptors();
  auto client = plain_client();
  REQUIRE(client->send(request_to(server.address())).ok());
  for (const auto& open : open_descriptors()) {
    if (before.contains(open)) continue;
    INFO(open.second);
    CHECK(fcntl(std::stoi(std::filesystem::path(open.first).filename()), F_GETFD) == FD_CLOEXEC);
  }
  const auto unused_before = descriptors_of("socket:");
  (void)plain_client();
  CHECK(descriptors_of("socket:") == unused_before);
}

TEST_CASE("libcurl is loaded on first need, and its package is named if it is missing") {
  CHECK(passes_in_new_process("", "the first client loads libcurl"));
  // An empty file hides the host's library.
  const app::ScratchFolder folder(std::filesystem::temp_directory_path());
  std::ofstream(folder.path() / "libcurl.so.4").flush();
  CHECK(passes_in_new_process("LD_LIBRARY_PATH='" + folder.path().string() + "'",
                              "no client is made without libcurl"));
}

TEST_CASE("the first client loads libcurl", "[.]") {
  CHECK_FALSE(is_curl_loaded());
  (void)plain_client();
  CHECK(is_curl_loaded());
}

TEST_CASE("no client is made without libcurl", "[.]") {
  const auto made = http::make_client(std::nullopt);
  CHECK(made.code() == Code::invalid_config);
  CHECK_THAT(made.message(), says("libcurl4") && says("libcurl.so.4"));
}

}  // namespace kvactor::test
