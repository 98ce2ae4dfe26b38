// What callers' threads share with the runtime for observation: each from many threads at once.

#include <atomic>
#include <numeric>
#include <thread>

#include <unistd.h>

#include "core/observe/event_feed.hpp"
#include "core/observe/log.hpp"
#include "kvactor/report.hpp"
#include "runtime/observe/correlator.hpp"
#include "runtime/observe/meter.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

constexpr std::uint64_t writers = 3;
constexpr std::uint64_t observed_rounds = 2000;

/// Runs `write(writer, round)` on a thread for each writer, and `read` until they have all ended.
template <class Write, class Read>
void race(Write write, Read read) {
  std::atomic<std::uint64_t> running = writers;
  std::vector<std::jthread> threads;
  threads.reserve(writers);
  for (std::uint64_t writer = 0; writer < writers; ++writer) {
    threads.emplace_back([&, writer] {
      for (std::uint64_t round = 0; round < observed_rounds; ++round) write(writer, round);
      --running;
    });
  }
  do {
    read();
    std::this_thread::yield();
  } while (running != 0);
}

TEST_CASE("each span is taken, drained or counted as lost, once") {
  core::SpanLog log;
  log.set_up({1, [] { return core::Time(); }, [](Duration) {}});
  std::atomic<std::uint64_t> seen = 0;
  const auto count = [&](const Spans& spans) { seen += spans.spans.size() + spans.lost; };
  REQUIRE(log.start({.capacity = 64, .sink = count}, {}));
  race(
      [&](std::uint64_t writer, std::uint64_t round) {
        log.add({}, {.operation_id = round, .trace_id = "a trace id that is on the heap"}, {}, {},
                Code::ok);
        if (writer == 0 && round % 50 == 0) log.drain();
      },
      [&] { count(log.take()); });
  count(log.stop());
  CHECK(seen == writers * observed_rounds);
}

TEST_CASE("tracing can be turned on and off while spans end") {
  core::SpanLog log;
  log.set_up({1, [] { return core::Time(); }, [](Duration) {}});
  std::uint64_t refusals = 0;
  race(
      [&](std::uint64_t /*writer*/, std::uint64_t /*round*/) {
        log.add({}, {}, {}, {}, Code::ok);
        log.drain();
      },
      [&] {
        refusals += log.start({.sink = [](const Spans&) {}}, {}) ? 0 : 1;
        (void)log.stop();
      });
  CHECK(refusals == 0);
  CHECK(log.take().spans.empty());
}

TEST_CASE("a subscriber gets every event in order, while others come and go") {
  core::EventFeed feed;
  const core::EventFeed::Queue queue = *feed.subscribe(writers * observed_rounds);
  std::array<std::uint64_t, writers> next{};
  std::uint64_t out_of_order = 0;
  const std::jthread closer([&] {
    race(
        [&](std::uint64_t writer, std::uint64_t round) {
          feed.publish(std::array{BlockEvent{.key = {writer, round}}});
        },
        [&] { feed.unsubscribe(*feed.subscribe(4)); });
    feed.close();
  });
  const auto sleep = [](auto& lock, auto& changed, const auto& done) { changed.wait(lock, done); };
  while (const Result<BlockEvents> taken = feed.next(queue, sleep)) {
    for (const BlockEvent& event : taken->events) {
      out_of_order += event.key.low == next.at(event.key.high)++ ? 0 : 1;
    }
  }
  CHECK(out_of_order == 0);
  CHECK(std::accumulate(next.begin(), next.end(), std::uint64_t{0}) == writers * observed_rounds);
}

TEST_CASE("each thread gets its own external id, while a request callback is being set") {
  detail::Correlator correlator;
  std::atomic<std::uint64_t> wrong = 0;
  std::uint64_t callbacks_set = 0;
  race(
      [&](std::uint64_t writer, std::uint64_t round) {
        const std::uint64_t id = 100 + writer * observed_rounds + round;
        const bool is_right = correlator.push(id, gettid()).ok() &&
                              correlator.external_id(OperationKind::load, round) == id &&
                              *correlator.pop(gettid()) == id &&
                              correlator.external_id(OperationKind::load, round) <= 1;
        wrong += is_right ? 0 : 1;
      },
      [&] {
        // The others fall back on the main thread's stack.
        (void)correlator.push(1, gettid());
        const auto decline = [](const Correlation::Request&) {
          return std::optional<std::uint64_t>();
        };
        callbacks_set += correlator.set_callback(decline, {}).ok() ? 1 : 0;
        (void)correlator.pop(gettid());
      });
  CHECK(wrong == 0);
  CHECK(callbacks_set == 1);
}

TEST_CASE("no operation goes uncounted while the metrics are read") {
  core::Counters counters;
  const auto load = static_cast<std::size_t>(OperationKind::load);
  std::size_t ok = 0;
  while (core::CodeCounts::code_at(ok) != Code::ok) ++ok;
  const auto counted = [&] {
    std::uint64_t total = 0;
    for (const auto& cache : counters.named_caches())
      total += cache.counts->operations[load].at(ok);
    return total;
  };
  std::uint64_t last = 0;
  bool has_fallen = false;
  race(
      [&](std::uint64_t /*writer*/, std::uint64_t round) {
        core::CacheCounts& cache = counters.counts_of({0, round % 8}, "model");
        const detail::Meter meter{.labels = std::make_shared<Labels>(),
                                  .kind = OperationKind::load,
                                  .cache = {std::shared_ptr<void>(), &cache},
                                  .node = &counters};
        meter.count(Result<Report>(Report{1, {Code::ok}}), {});
      },
      [&] {
        const std::uint64_t before = std::exchange(last, counted());
        has_fallen = has_fallen || last < before;
      });
  CHECK_FALSE(has_fallen);
  CHECK(counted() == writers * observed_rounds);
}

TEST_CASE("the log can be redirected while threads write to it, and loses no line") {
  static std::atomic<std::uint64_t> lines = 0;
  const auto redirect = [] {
    return set_logging({.level = LogLevel::info,
                        .lines_per_second = UINT32_MAX,
                        .callback = [](const LogRecord&) { ++lines; }});
  };
  REQUIRE(redirect().ok());
  race(
      [&](std::uint64_t /*writer*/, std::uint64_t round) {
        core::log(LogLevel::info, "a line");
        if (round % 100 == 0) (void)redirect();
      },
      [] {});
  REQUIRE(set_logging({}).ok());
  CHECK(lines == writers * observed_rounds);
}

}  // namespace
}  // namespace kvactor::test
