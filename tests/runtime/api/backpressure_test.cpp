#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

const Options or_refuse{.when_full = WhenFull::refuse};

TEST_CASE("at the operation limit, a call is refused or waits, and the queue has an end") {
  World world({.queued_operations = 2});
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, 1);
  world.freeze("meta_lookup");
  const auto running = std::array{cache.match(keys), cache.match(keys)};

  const auto refused = cache.match(keys, or_refuse);
  REQUIRE(refused.ready());
  CHECK(refused.wait().code() == overloaded);
  CHECK_THAT(refused.wait().message(), says("limits.queued_operations"));

  const auto hasty = cache.match(keys, {.timeout = 5ms});
  const auto patient = cache.match(keys);
  CHECK(cache.match(keys).wait().code() == overloaded);
  CHECK(hasty.wait().code() == sdk_timeout);
  CHECK(world.elapsed() == 5ms);
  CHECK(world.mailbox("meta_lookup") == 2);

  world.thaw();
  CHECK(patient.wait().ok());
  CHECK(world.leaks().empty());
}

TEST_CASE("credit is back by the time that wait returns") {
  World world({.queued_operations = 1, .queued_bytes = 64});
  const Cache cache = world.open(spec_of(64));
  for (std::uint64_t i = 0; i < 600; ++i) REQUIRE(put(cache, chain(i, 1), or_refuse).ok());
}

TEST_CASE("bytes are limited, lookups need none, and an oversized operation runs alone") {
  World world({.queued_bytes = 256});
  const Cache cache = world.open(spec_of(64));
  Blocks three(3, 64);
  Blocks ten(10, 64);
  Blocks one(1, 64);
  world.freeze("copy_stream");
  const auto small = cache.save(chain(1, 3), three);

  const auto refused = cache.save(chain(2, 3), three, or_refuse).wait();
  CHECK(refused.code() == overloaded);
  CHECK_THAT(refused.message(), says("limits.queued_bytes"));

  const auto oversized = cache.save(chain(3, 10), ten);
  const auto behind = cache.save(chain(4, 1), one);
  const auto has_begun = [&](std::uint64_t number) {
    world.run_until_idle();
    return cache.inspect(chain(number, 1), or_refuse).wait()->state(0) != PartState::absent;
  };
  CHECK(has_begun(1));
  CHECK_FALSE(has_begun(3));
  CHECK_FALSE(has_begun(4));
  small.cancel();
  CHECK(has_begun(3));
  CHECK_FALSE(has_begun(4));
  world.thaw();
  CHECK(oversized.wait().ok());
  CHECK(behind.wait().ok());
}

TEST_CASE("loads go before saves, and saves are not starved") {
  const bool at_admission = GENERATE(false, true);
  World world({.queued_bytes = at_admission ? 64 : 1_GiB, .lanes = 1, .runs_short_calls = false});
  const Cache cache = world.open(spec_of(64));
  REQUIRE(put(cache, chain(1, 1)).ok());
  Blocks from(1, 64);
  std::vector<Blocks> to(10, Blocks(1, 64));

  world.freeze("copy_stream");
  std::vector<Operation<Report>> operations;
  for (std::uint64_t i = 2; i < 5; ++i) operations.push_back(cache.save(chain(i, 1), from));
  for (Blocks& blocks : to) operations.push_back(cache.load(chain(1, 1), blocks));
  world.run_until_idle();

  std::string order;
  std::size_t loaded = 0;
  const auto note_last_chunk = [&] {
    const auto now = static_cast<std::size_t>(
        std::ranges::count_if(to, [](Blocks& blocks) { return blocks.holds(chain(1, 1)); }));
    order += now > std::exchange(loaded, now) ? 'L' : 's';
  };
  world.thaw();
  for (std::size_t chunk = 2; chunk < 2 + operations.size(); ++chunk) {
    world.run_until([&] { return world.chunks_copied() == chunk; });
    note_last_chunk();
  }
  // The first save was admitted before any load came.
  CHECK(order == (at_admission ? "sLLLLsLLLLsLL" : "LLLLsLLLLsLLs"));
}

TEST_CASE("operations that time out on a stalled actor do not pile up in its mailbox") {
  const std::string stalled = GENERATE("meta_lookup", "session", "storage", "copy_stream");
  CAPTURE(stalled);
  World world({.queued_operations = 4});
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, 1);
  REQUIRE(put(cache, keys).ok());
  Blocks blocks(keys, 64);
  world.freeze(stalled);

  const Options soon{.timeout = 1ms};
  const auto flood = [&](std::uint64_t first) {
    for (std::uint64_t i = first; i < first + 1200; ++i) {
      (void)cache.match(keys, soon).wait();
      (void)cache.load(keys, blocks, soon).wait();
      (void)cache.save(keys, blocks, {.timeout = 1ms, .skip = Mask::first(1)}).wait();
      (void)cache.save(chain(i, 1), blocks, soon).wait();
    }
    return world.mailbox(stalled);
  };
  const std::size_t level = flood(2);
  CHECK(level > 0);
  CHECK(flood(2000) == level);

  world.thaw();
  CHECK(world.leaks().empty());
  CHECK(serves(cache, keys));
}

TEST_CASE("matches go on while storage is stalled, without flooding it") {
  World world;
  const Cache cache = world.open(spec_of(8));
  const auto keys = chain(1, 1000);
  REQUIRE(put(cache, keys).ok());
  world.freeze("storage");
  for (int i = 0; i < 200; ++i) REQUIRE(prefix(cache, keys) == 1000);
  CHECK(world.mailbox("storage") < 100);
}

TEST_CASE("callbacks that have not run count against the limit") {
  World world({.queued_operations = 2});
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, 1);
  world.freeze("completion");
  int called = 0;
  const auto count = [&](const Result<Report>& /*result*/) { ++called; };
  cache.match(keys).then(count);
  const auto complete = cache.match(keys);
  world.run_until_idle();
  complete.then(count);
  CHECK(cache.match(keys, or_refuse).wait().code() == overloaded);

  // Refusals have callbacks too. Past a point, their callers run them.
  for (int i = 0; i < 1000; ++i) cache.match(keys, or_refuse).then(count);
  CHECK(world.mailbox("completion") < 300);

  world.thaw();
  CHECK(world.leaks().empty());
  CHECK(called == 1002);
  CHECK(cache.match(keys, or_refuse).wait().ok());
}

TEST_CASE("callbacks that retry refused calls all get through") {
  World world({.queued_operations = 4});
  const Cache cache = world.open(spec_of(64));
  int served = 0;
  int attempts = 0;
  const std::function<void()> attempt = [&] {
    cache.match(chain(1, 1), or_refuse).then([&](auto result) {
      served += result.ok() ? 1 : 0;
      if (!result && ++attempts < 10'000) attempt();
    });
  };
  for (int i = 0; i < 12; ++i) attempt();
  CHECK(world.leaks().empty());
  CHECK(served == 12);
}

TEST_CASE("a callback that waits for an operation is not held up by the callbacks behind it") {
  World world({.queued_operations = 4});
  const Cache cache = world.open(spec_of(64));
  Codes inner;
  world.freeze("completion");
  for (int i = 0; i < 7; ++i) {
    cache.match(chain(1, 1)).then([&](auto /*result*/) {
      inner.push_back(cache.match(chain(1, 1)).wait().code());
    });
  }
  world.run_until_idle();
  world.thaw();
  CHECK(world.leaks().empty());
  CHECK(inner == Codes(7, ok));
  CHECK(world.elapsed() == 0s);
}

}  // namespace
}  // namespace kvactor::test
