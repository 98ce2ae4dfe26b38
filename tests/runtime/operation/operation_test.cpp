#include <coroutine>
#include <exception>
#include <future>
#include <map>
#include <optional>
#include <random>
#include <vector>

#include "core/observe/log.hpp"
#include "tests/runtime/operation/stage.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;

/// A coroutine that starts at once and frees itself.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

/// One operation, as its caller saw it.
struct Story {
  /// The operation has completed, so the buffer is the caller's again.
  void end(Code code) {
    if (code == Code::ok && has_buffer && buffer != loaded) ++faults;
    buffer = reused;
    outcome = code;
    ++endings;
  }

  bool has_buffer = true;
  Buffer buffer{};
  Code outcome = Code::ok;
  std::atomic<int> endings{0};
  std::atomic<int> faults{0};
};

Detached await(Load load, Story& story) {
  const Result<Report> result = co_await load;
  story.end(result.code());
}

/// Starts an operation, and sees it through in one of the ways that a caller can.
void live_through(Story& story, Stage& stage, Workers& meddler, std::mt19937_64& random) {
  story.has_buffer = random() % 4 != 0;
  Load load = stage.submit(story.has_buffer ? &story.buffer : nullptr,
                           random() % 2 == 0 ? 1ms : Duration::max(),
                           random() % 4 == 0 ? WhenFull::refuse : WhenFull::wait);
  if (random() % 4 == 0) meddler.post([&stage] { stage.advance(1ms); });
  if (random() % 8 == 0) stage.advance(1ms);
  if (random() % 8 == 0) load.cancel();

  switch (random() % 6) {
    case 0:
      load.then([&story](const Result<Report>& result) { story.end(result.code()); });
      break;
    case 1:
      await(std::move(load), story);
      break;
    case 2:
      load = Load();
      story.end(Code::cancelled);
      break;
    case 3:
      for (std::uint32_t layer = 0; layer < layer_count && load.wait_layer(layer).ok(); ++layer) {
        if (story.has_buffer && story.buffer[layer] != loaded[layer]) ++story.faults;
      }
      story.end(load.wait().code());
      break;
    default: {
      // Another thread cancels it, and both must get the same answer.
      const auto shared = std::make_shared<Load>(std::move(load));
      const auto answer = std::make_shared<std::promise<Code>>();
      std::future<Code> theirs = answer->get_future();
      meddler.post([shared, answer] {
        shared->cancel();
        answer->set_value(shared->wait().code());
      });
      const Code code = shared->wait().code();
      story.end(code);
      if (theirs.get() != code) ++story.faults;
    }
  }
}

/// Has several callers live through operations at once, and checks each one. The gate closes when
/// the first of them gets to its operation `close_at`. Returns how often each outcome came.
std::map<Code, int> storm(std::uint64_t seed, std::size_t each,
                          std::optional<std::size_t> close_at) {
  constexpr std::size_t callers = 3;
  std::vector<Story> stories(callers * each);
  {
    Stage stage(4);
    {
      Workers meddler(1);
      std::array<std::jthread, callers> threads;
      for (std::size_t caller = 0; caller < callers; ++caller) {
        threads[caller] = std::jthread([&, caller] {
          std::mt19937_64 random(seed * callers + caller);
          for (std::size_t i = 0; i < each; ++i) {
            if (i == close_at) stage.close();
            live_through(stories[caller * each + i], stage, meddler, random);
          }
        });
      }
    }
    stage.drain();
  }

  std::map<Code, int> outcomes;
  for (const Story& story : stories) {
    REQUIRE(story.endings == 1);
    REQUIRE(story.faults == 0);
    REQUIRE(story.buffer == reused);
    ++outcomes[story.outcome];
  }
  return outcomes;
}

TEST_CASE("every operation ends once and lets go of its buffer, whoever races for it") {
  std::map<Code, int> outcomes = storm(0, 2000, std::nullopt);
  CHECK(outcomes[Code::ok] > 0);
  for (const Code code : {Code::ok, Code::cancelled, Code::sdk_timeout, Code::overloaded}) {
    outcomes.erase(code);
  }
  // What is still going when the callers are done meets the shutdown.
  outcomes.erase(Code::shut_down);
  CHECK(outcomes.empty());
}

TEST_CASE("a shutdown in the middle of the race ends every operation once, and drains once") {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    CHECK(storm(seed, 20, seed % 16)[Code::shut_down] > 0);
  }
}

TEST_CASE("a caller that wakes from wait finds its credit already returned") {
  Stage stage(1, 1);
  int failures = 0;
  for (int i = 0; i < 2000; ++i) {
    Buffer buffer{};
    failures += stage.submit(&buffer, Duration::max(), WhenFull::refuse).wait().ok() ? 0 : 1;
  }
  CHECK(failures == 0);
  stage.drain();
}

TEST_CASE("a thread that waits polls only for the given time, and lets go of what polls") {
  Stage stage(4, 1);
  std::promise<void> has_polled;
  stage.workers().post([done = has_polled.get_future().share()] { done.wait(); });
  int polls = 0;
  std::weak_ptr<void> poller;
  const Load load = [&] {
    const auto held = std::make_shared<int>();
    poller = held;
    return stage.submit_polled([&, held] {
      stage.advance(300us);
      if (++polls == 4) has_polled.set_value();
    });
  }();
  CHECK(load.wait().ok());
  CHECK(polls == 4);
  CHECK(poller.expired());
  stage.drain();
}

TEST_CASE("a poll that runs out of memory leaves its thread to wait as usual") {
  Stage stage(4, 1);
  std::promise<void> has_polled;
  stage.workers().post([done = has_polled.get_future().share()] { done.wait(); });
  const Load load = stage.submit_polled([&] {
    has_polled.set_value();
    throw std::bad_alloc();
  });
  CHECK(load.wait().ok());
  stage.drain();
}

TEST_CASE("what polls is let go at completion, although nobody has waited") {
  Stage stage(4);
  const Load load = stage.submit_polled([keep_alive = stage.gate().enter()] {});
  stage.drain();
  CHECK(load.ready());
}

TEST_CASE("callbacks that threads add while an operation completes each run once") {
  std::atomic<int> calls{0};
  constexpr int rounds = 1000;
  Stage stage(8);
  {
    Workers others(2);
    for (int round = 0; round < rounds; ++round) {
      const auto load = std::make_shared<Load>(stage.submit(nullptr));
      const auto add = [load, &calls] {
        load->then([&calls](const Result<Report>& /*result*/) { ++calls; });
      };
      others.post(add);
      others.post(add);
      add();
      (void)load->wait();
    }
  }
  stage.drain();
  CHECK(calls == 3 * rounds);
}

TEST_CASE("threads that wait for different layers are all woken, each after its own") {
  Stage stage(1, 1);
  for (int round = 0; round < 100; ++round) {
    Buffer buffer{};
    Buffer seen{};
    std::promise<void> go;
    stage.workers().post([started = go.get_future().share()] { started.wait(); });
    const Load load = stage.submit(&buffer);
    {
      std::array<std::jthread, layer_count> threads;
      for (std::uint32_t layer = 0; layer < layer_count; ++layer) {
        threads[layer] = std::jthread([&, layer] {
          if (load.wait_layer(layer).ok()) seen[layer] = buffer[layer];
        });
      }
      go.set_value();
    }
    REQUIRE(seen == loaded);
    REQUIRE(load.wait().ok());
  }
  stage.drain();
}

TEST_CASE("while the actors are stuck, deadlines pass for all but the work that has a buffer") {
  Stage stage(2, 1);
  std::promise<void> unstick;
  stage.workers().post([stuck = unstick.get_future().share()] { stuck.wait(); });
  Buffer buffer{};
  Buffer queued_buffer{};
  const Load load = stage.submit(&buffer, 1ms);
  const Load lookup = stage.submit(nullptr, 2ms);
  const Load queued = stage.submit(&queued_buffer, 1ms);

  stage.advance(1ms);
  CHECK(queued.wait().code() == Code::sdk_timeout);
  stage.advance(1ms);
  CHECK(lookup.wait().code() == Code::sdk_timeout);
  CHECK_FALSE(load.ready());
  unstick.set_value();
  CHECK(load.wait().code() == Code::sdk_timeout);
  stage.drain();
  // The lookup's late answer has come by now.
  CHECK(lookup.wait().code() == Code::sdk_timeout);
}

TEST_CASE("dropping an operation whose buffers were not released logs an error") {
  static std::vector<std::string> errors;
  const auto keep = [](const LogRecord& record) { errors.emplace_back(record.message); };
  REQUIRE(set_logging({.level = LogLevel::error, .callback = keep}).ok());
  Stage stage(1);
  Buffer buffer{};
  const auto hung = std::make_shared<FakeWork>(nullptr, stage.workers(), &buffer);
  hung->give_up();
  (void)Load(detail::OperationHandle(hung));
  (void)stage.submit(&buffer);
  stage.drain();
  REQUIRE(set_logging({}).ok());
  CHECK(std::exchange(errors, {}) == std::vector{hung->wait()->message()});
}

}  // namespace
}  // namespace kvactor::test
