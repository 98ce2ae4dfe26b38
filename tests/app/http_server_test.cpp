// The HTTP server's limits on connections, memory and time.

#include <atomic>
#include <future>
#include <list>

#include "app/http/memory_budget.hpp"
#include "app/http/server.hpp"
#include "kvactor/units.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/eventually.hpp"
#include "tests/tair/http_client.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("at the limit of connections, an idle one goes before one that is sending") {
  app::http::Server server({.address = "127.0.0.1:0", .timeout = 600'000ms});
  server.start([](const app::http::Request& request) {
    return app::http::Response{200, request.body};
  });
  const std::string whole = post_text("/", "{}");
  const Connection sending(server.address());
  sending.send(whole.substr(0, whole.size() - 1));
  std::list<Connection> idle;
  while (idle.size() < 390) {
    idle.emplace_back(server.address()).send(whole);
    REQUIRE(idle.back().receive().status == 200);
  }
  CHECK(idle.front().gets_closed());
  sending.send("}");
  CHECK(sending.receive().body == "{}");
}

TEST_CASE("a budget gives out no more than it has, apart from small shares") {
  app::http::MemoryBudget budget(100, 10);
  auto first = budget.take(60, 0ms);
  REQUIRE(first);
  CHECK_FALSE(budget.take(41, 0ms));
  CHECK(budget.take(40, 0ms));
  CHECK_FALSE(budget.take(1000, 0ms));
  first = nullptr;
  const auto all = budget.take(1000, 0ms);
  REQUIRE(all);
  CHECK_FALSE(budget.take(11, 0ms));
  CHECK(budget.take(10, 0ms));
}

TEST_CASE("large requests, and large answers, are worked on one at a time while small ones pass") {
  const bool is_body_large = GENERATE(true, false);
  std::atomic<int> working = 0;
  std::atomic<bool> has_overlapped = false;
  std::promise<void> release;
  app::http::Server server({.address = "127.0.0.1:0", .timeout = 600'000ms});
  server.start([&, released = release.get_future().share()](const app::http::Request& request) {
    if (request.path == "/small") return app::http::Response{};
    if (!is_body_large && !request.reserve_for_answer(200_MiB)) return app::http::Response{503};
    if (++working > 1) has_overlapped = true;
    released.wait();
    --working;
    return app::http::Response{};
  });
  std::list<Connection> large;
  while (large.size() < 4) {
    large.emplace_back(server.address())
        .send(post_text("/large", std::string(is_body_large ? 5_MiB : 2, ' ')));
  }
  CHECK(eventually([&] { return working > 0; }));
  CHECK(round_trip(server.address(), post_text("/small", "{}")).status == 200);
  release.set_value();
  for (const Connection& connection : large) CHECK(connection.receive().status == 200);
  CHECK_FALSE(has_overlapped);
}

TEST_CASE("stalled connections hold up no other, and are closed at the timeout") {
  const bool has_long_timeout = GENERATE(true, false);
  app::http::Server server(
      {.address = "127.0.0.1:0", .timeout = has_long_timeout ? 600'000ms : 100ms});
  server.start([](const app::http::Request& request) {
    return app::http::Response{200, request.body};
  });
  const std::string whole = post_text("/", "{}");
  std::list<Connection> stalled;
  for (int round = 0; round < 16; ++round) {
    for (const std::size_t sent : {std::size_t{0}, std::size_t{20}, whole.size() - 1}) {
      stalled.emplace_back(server.address()).send(whole.substr(0, sent));
    }
  }
  if (has_long_timeout) {
    CHECK(round_trip(server.address(), whole).body == "{}");
    stalled.back().send("}");
    CHECK(stalled.back().receive().body == "{}");
  } else {
    for (const Connection& connection : stalled) REQUIRE(connection.gets_closed());
  }
}

}  // namespace
}  // namespace kvactor::test
