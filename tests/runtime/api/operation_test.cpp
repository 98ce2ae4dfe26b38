#include <coroutine>
#include <stdexcept>

#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

/// A coroutine that starts at once, and is destroyed with this object.
class Task {
 public:
  struct promise_type {
    Task get_return_object() {
      return Task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    static void return_void() {}
    static void unhandled_exception() { std::terminate(); }
  };

  explicit Task(std::coroutine_handle<> coroutine) : coroutine_(coroutine) {}
  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, {})) {}
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }
  [[nodiscard]] bool done() const { return coroutine_.done(); }

 private:
  std::coroutine_handle<> coroutine_;
};

Task round_trip(const Cache& cache, std::span<const Key> keys, Blocks& into, Codes& codes) {
  Blocks from(keys, 64);
  const auto save = cache.save(keys, from);
  codes.push_back((co_await save).code());
  codes.push_back((co_await save).code());
  codes.push_back((co_await cache.match(keys)).code());
  const std::vector<std::string> parts{"tp0"};
  const std::vector<bool> none(keys.size());
  codes.push_back((co_await cache.load(keys, into,
                                       {.timeout = 1s,
                                        .skip = none,
                                        .parts = parts,
                                        .trace_id = "too long to be stored inside the string"}))
                      .code());
}

TEST_CASE("a coroutine awaits operations") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, 2);
  Blocks blocks(2, 64);
  Codes codes;
  const Task task = round_trip(cache, keys, blocks, codes);
  CHECK_FALSE(task.done());
  world.run_until_idle();
  CHECK(task.done());
  CHECK(codes == Codes{ok, ok, ok, ok});
  CHECK(blocks.holds(keys));
}

TEST_CASE(
    "a coroutine that is destroyed while it waits cancels its operation, and is not resumed") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, 2);
  Blocks blocks(2, 64);
  Codes codes;
  round_trip(cache, keys, blocks, codes);
  CHECK(world.leaks().empty());
  CHECK(codes.empty());
  CHECK(prefix(cache, keys) == 0);
}

TEST_CASE("dropping an operation cancels it, unless then has taken it over") {
  World world;
  const Cache cache = world.open(spec_of(64));
  Blocks blocks(2, 64);
  (void)cache.save(chain(1, 2), blocks);
  auto replaced = cache.save(chain(2, 2), blocks);
  replaced = {};
  Codes codes;
  cache.save(chain(3, 2), blocks).then([&, owned = std::make_unique<int>()](auto result) {
    codes = result->codes;
  });
  CHECK(world.leaks().empty());
  CHECK(prefix(cache, chain(1, 2)) + prefix(cache, chain(2, 2)) == 0);
  CHECK(codes == Codes{ok, ok});
}

TEST_CASE("wait returns before callbacks run, and they run on the completion actor") {
  World world;
  const Cache cache = world.open(spec_of(64));
  world.freeze("completion");
  std::string calls;
  const auto match = cache.match(chain(1, 1));
  match.then([&](auto /*result*/) { calls += "early "; });
  CHECK(match.wait().ok());
  match.then([&](auto /*result*/) { calls += "late "; });
  cache.match(chain(1, 1), {.timeout = -1s}).then([&](auto /*result*/) { calls += "refused"; });
  world.run_until_idle();
  CHECK(calls.empty());

  match.cancel();
  world.thaw();
  world.run_until_idle();
  CHECK(calls == "early late refused");
  CHECK(match.wait().ok());
}

TEST_CASE("a callback may throw, or start an operation and wait for it") {
  World world({.queued_operations = 1});
  const Cache cache = world.open(spec_of(64));
  cache.match(chain(1, 1)).then([](auto /*result*/) { throw std::runtime_error("as expected"); });
  bool served = false;
  cache.match(chain(1, 1)).then([&](auto /*result*/) {
    served = put(cache, chain(1, 1)).ok() && serves(cache, chain(1, 1));
  });
  CHECK(world.leaks().empty());
  CHECK(served);
}

TEST_CASE("shutdown completes what runs and what waits, and later calls fail at once") {
  World world({.queued_operations = 2});
  const Cache cache = world.open(spec_of(64));
  const WriteSession session = *cache.begin_write(chain(9, 1), 1h).wait();
  Blocks blocks(1, 64);
  Codes codes;
  const auto note = [&](const Result<Report>& result) { codes.push_back(result.code()); };
  for (std::uint64_t i = 0; i < 4; ++i) cache.save(chain(i, 1), blocks).then(note);

  world.runtime().shutdown();
  CHECK(codes == Codes(4, shut_down));
  CHECK(world.elapsed() == 0s);
  CHECK(world.runtime().open(spec_of(64)).code() == shut_down);

  world.runtime() = Runtime();
  cache.match(chain(1, 1)).then(note);
  cache.finish_write(session).then(note);
  CHECK(codes == Codes(6, shut_down));
}

TEST_CASE("shutdown gives up on an actor that is stuck, after completing its operations") {
  World world;
  const Cache cache = world.open(spec_of(64));
  world.freeze("meta_lookup");
  const auto match = cache.match(chain(1, 1), {.timeout = 1h});
  world.runtime().shutdown();
  world.runtime().shutdown();
  CHECK(world.elapsed() == 2s);
  CHECK(match.wait().code() == shut_down);
}

TEST_CASE("from a callback, shutdown only begins") {
  World world;
  const Cache cache = world.open(spec_of(64));
  Code inside = ok;
  cache.match(chain(1, 1)).then([&](auto /*result*/) {
    world.runtime().shutdown();
    inside = cache.match(chain(1, 1)).wait().code();
  });
  world.run_until_idle();
  CHECK(inside == shut_down);
  world.runtime().shutdown();
  CHECK(world.elapsed() == 0s);
}

TEST_CASE("empty handles fail instead of crashing") {
  CHECK(Runtime().open(spec_of(64)).code() == invalid_argument);
  CHECK(Cache().match(chain(1, 2)).wait()->codes == Codes(2, invalid_argument));
  CHECK(Cache().reset().wait().code() == invalid_argument);
  CHECK(Cache().keys(std::vector{1, 2, 3, 4}).empty());
  CHECK(Cache().spec().parts.empty());

  const Load none;
  none.cancel();
  CHECK(none.ready());
  CHECK(none.wait().code() == invalid_argument);
  CHECK(none.wait_layer(0).code() == invalid_argument);
  Code told = ok;
  none.then([&](auto result) { told = result.code(); });
  CHECK(told == invalid_argument);
}

}  // namespace
}  // namespace kvactor::test
