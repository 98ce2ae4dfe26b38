// Handshakes between busy nodes. A poll loop that has not been started yet stands for such a node.

#include <future>
#include <new>
#include <optional>
#include <thread>

#include "backends/tls/credential.hpp"
#include "backends/tls/handshakes.hpp"
#include "backends/transport/socket.hpp"
#include "tests/runtime/links/sockets.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

namespace net = backends::net;

/// With its overtime, this is enough for a handshake on a loaded machine.
constexpr Duration ample = std::chrono::seconds(30);
/// The deadline of a dial that is to pass.
constexpr Duration brief = std::chrono::milliseconds(100);

class Party {
 public:
  Party(const net::TlsContext& context, core::cluster::NodeId node)
      : handshakes_(std::make_shared<net::Handshakes>(*loop_, context, node,
                                                      net::Traits{.carries_blocks = true}, ample,
                                                      [](const net::Link&) {})) {}
  Party(const Party&) = delete;
  Party& operator=(const Party&) = delete;
  ~Party() { loop_->stop(); }

  void start() {
    thread_ = std::jthread([loop = loop_] { loop->run(); });
  }

  /// The kernel takes connections from now on, whether the party has started or not.
  net::Endpoint listen() {
    backends::Descriptor socket = net::listen_on(net::resolve("127.0.0.1:0")->front());
    const net::Endpoint endpoint = net::Endpoint::of(socket);
    listener_.emplace(net::Acceptor{loop_, handshakes_}, std::move(socket));
    return endpoint;
  }

  std::future<Status> dial_briefly(const net::Endpoint& endpoint) {
    const auto outcome = std::make_shared<std::promise<Status>>();
    loop_->post([this, endpoint, outcome] {
      handshakes_->dial(
          {endpoint}, net::Clock::now() + brief,
          [outcome](const Result<net::Link>& link) { outcome->set_value(link.status()); });
    });
    return outcome->get_future();
  }

  /// Returns once the deadlines of all earlier dials have passed.
  void outlast_dials() {
    const PlainPort silent;
    REQUIRE(!dial_briefly(net::resolve(silent.address)->front()).get().ok());
  }

 private:
  std::shared_ptr<net::PollLoop> loop_ = *net::PollLoop::open();
  std::shared_ptr<net::Handshakes> handshakes_;
  std::optional<net::Listener> listener_;
  std::jthread thread_;
};

TEST_CASE("a node that was too slow for one handshake gets overtime for the next") {
  const auto context = *net::make_tls_context(*net::make_credential(), "");
  Party busy(context, 1);
  Party caller(context, 2);
  const net::Endpoint endpoint = busy.listen();
  caller.start();
  CHECK_THAT(caller.dial_briefly(endpoint).get().message(), says("did not answer"));

  std::future<Status> second = caller.dial_briefly(endpoint);
  caller.outlast_dials();
  busy.start();
  CHECK(second.get().ok());
}

TEST_CASE("a posted call that throws does not lose the calls after it") {
  const auto loop = *net::PollLoop::open();
  bool has_run = false;
  loop->post([&] {
    loop->post([&] { loop->stop(); });
    throw std::bad_alloc();
  });
  loop->post([&] { has_run = true; });
  loop->run();
  CHECK(has_run);
}

}  // namespace
}  // namespace kvactor::test
