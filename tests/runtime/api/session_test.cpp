#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

TEST_CASE("a session's blocks appear when it finishes") {
  World world;
  const Cache cache = world.open(spec_of(100));
  const auto keys = chain(1, 4);
  REQUIRE(put(cache, std::span(keys).first(1)).ok());

  const auto session = cache.begin_write(keys, 1s).wait();
  CHECK(session->report().codes == Codes{already_stored, ok, ok, ok});
  CHECK(cache.begin_write(keys, 1s).wait()->report().count(being_written) == 3);

  Blocks blocks(keys, 100);
  Buffers buffers;
  buffers.add_block({}).add_block({{blocks[1].data(), 100}}).add_block({{blocks[2].data(), 100}});
  buffers.add_block({});
  const auto written =
      cache.write(*session, buffers, {.skip = std::vector{false, false, false, true}}).wait();
  CHECK(written->codes == Codes{already_stored, ok, ok, skipped});
  CHECK(prefix(cache, keys) == 1);
  CHECK_FALSE(serves(cache, std::span(keys).first(2)));

  const auto finished =
      cache.finish_write(*session, {.skip = std::vector{false, false, true, false}}).wait();
  CHECK(finished.code() == not_written);
  CHECK(finished->codes == Codes{already_stored, ok, skipped, not_written});
  CHECK(serves(cache, std::span(keys).first(2)));
  CHECK(world.parts_in_pool() == 2);
  CHECK(world.leaks().empty());

  CHECK(cache.finish_write(*session).wait().code() == session_ended);
  CHECK(cache.write(*session, blocks).wait().code() == session_ended);
  CHECK(put(cache, keys)->codes == Codes{already_stored, already_stored, ok, ok});
}

TEST_CASE("ranks write their own parts of a session, and a part is written once") {
  World world({.seed = GENERATE(1U, 2U, 3U, 4U)});
  const Cache cache = world.open(spec_of({{"tp0", 64}, {"tp1", 64}}));
  const auto keys = chain(1, 2);
  const WriteSession session = *cache.begin_write(keys, 1s).wait();

  Blocks first(keys, 64, 1);
  Blocks rival(keys, 64, 2);
  Blocks second(keys, 64, 3);
  const auto write_first = cache.write(session, first, {.parts = {"tp0"}});
  const auto write_rival = cache.write(session, rival, {.parts = {"tp0"}});
  REQUIRE(cache.write(session, second, {.parts = {"tp1"}}).wait().ok());
  const bool first_won = write_first.wait()->codes == Codes{ok, ok};
  CHECK((first_won ? write_rival : write_first).wait()->count(already_stored) == 2);
  REQUIRE(cache.finish_write(session).wait()->codes == Codes{ok, ok});

  Blocks loaded(2, 64);
  REQUIRE(cache.load(keys, loaded, {.parts = {"tp0"}}).wait().ok());
  CHECK(loaded.holds(keys, first_won ? 1 : 2));
  REQUIRE(cache.load(keys, loaded, {.parts = {"tp1"}}).wait().ok());
  CHECK(loaded.holds(keys, 3));
  CHECK(world.parts_in_pool() == 4);
}

TEST_CASE("a writer that outlives its session damages nothing") {
  const bool stalled_in_copy = GENERATE(false, true);
  World world;
  const Cache cache = world.open(spec_of(4_KiB));
  const auto keys = chain(1, 2);
  const WriteSession late = *cache.begin_write(keys, 50ms).wait();
  Blocks stale(keys, 4_KiB, 1);
  if (stalled_in_copy) world.freeze("copy_stream");
  const auto write = cache.write(late, stale);

  world.advance(49ms);
  CHECK(cache.inspect(keys).wait()->state(0) == PartState::being_written);
  world.advance(1ms);
  const WriteSession next = *cache.begin_write(keys, 1s).wait();
  CHECK(next.report().codes == Codes{ok, ok});
  world.thaw();

  CHECK(write.wait().code() == (stalled_in_copy ? session_ended : ok));
  Blocks fresh(keys, 4_KiB, 2);
  REQUIRE(cache.write(next, fresh).wait().ok());
  CHECK(cache.finish_write(late).wait()->codes == Codes{session_ended, session_ended});
  REQUIRE(cache.finish_write(next).wait().ok());
  CHECK(serves(cache, keys, 2));
  CHECK(world.parts_in_pool() == 2);
  CHECK(world.leaks().empty());
}

TEST_CASE("a session that nobody has any more frees its blocks") {
  World world;
  const Cache cache = world.open(spec_of(8));
  const auto keys = chain(1, GENERATE(2U, 40'000U));
  SECTION("when its handle is dropped") {
    const WriteSession session = *cache.begin_write(keys, 1h).wait();
    Blocks blocks(keys, 8);
    REQUIRE(cache.write(session, blocks).wait().ok());
  }
  SECTION("when begin_write times out, though its operation is kept") {
    world.freeze("meta_lookup");
    const auto begin = cache.begin_write(keys, 1h, {.timeout = 1ms});
    CHECK(begin.wait().code() == sdk_timeout);
    world.thaw();
    world.run_until_idle();
    CHECK(cache.inspect(keys).wait()->state(0) == PartState::absent);
  }
  CHECK(world.leaks().empty());
  CHECK(world.parts_in_pool() == 0);
  CHECK(put(cache, keys)->count(ok) == keys.size());
}

TEST_CASE("what is removed during a session does not come back when it finishes") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, 2);
  const WriteSession session = *cache.begin_write(keys, 1s).wait();
  Blocks blocks(keys, 64);
  const bool before_writing = GENERATE(false, true);
  if (before_writing) REQUIRE(cache.remove(std::span(keys).last(1)).wait().ok());
  REQUIRE(cache.write(session, blocks).wait().ok());
  if (!before_writing) REQUIRE(cache.remove(std::span(keys).last(1)).wait().ok());

  CHECK(cache.finish_write(session).wait()->codes == Codes{ok, voided});
  CHECK(cache.load(keys, blocks).wait()->codes == Codes{ok, miss});
  CHECK(world.parts_in_pool() == 1);
}

TEST_CASE("sessions hold at most half of the pool, and saves go on") {
  World world({.pool_bytes = 1_MiB});
  const Cache cache = world.open(spec_of(16_KiB));
  const auto keys = chain(1, 60);
  const WriteSession greedy = *cache.begin_write(keys, 1h).wait();
  Blocks blocks(keys, 16_KiB);
  const auto written = cache.write(greedy, blocks).wait();
  CHECK(written.code() == no_space);
  CHECK(written->blocks == 31);

  CHECK(put(cache, chain(2, 30)).ok());

  const WriteSession patient = *cache.begin_write(chain(3, 1), 1h).wait();
  Blocks one(chain(3, 1), 16_KiB);
  CHECK(cache.write(patient, one, {.when_full = WhenFull::refuse}).wait().code() == overloaded);
  const auto waiting = cache.write(patient, one);
  CHECK_FALSE(waiting.wait_for(1s));
  CHECK(cache.finish_write(greedy).wait()->blocks == 31);
  CHECK(waiting.wait().ok());
}

TEST_CASE("open sessions are limited, and finishing one needs no credit") {
  World world({.queued_operations = 2});
  const Cache cache = world.open(spec_of(64));
  const WriteSession first = *cache.begin_write(chain(1, 1), 1h).wait();
  const WriteSession second = *cache.begin_write(chain(2, 1), 1h).wait();
  const auto third = cache.begin_write(chain(3, 1), 1h).wait();
  CHECK(third.code() == overloaded);
  CHECK_THAT(third.message(), says("2 write sessions"));

  Blocks blocks(chain(1, 1), 64);
  REQUIRE(cache.write(first, blocks).wait().ok());
  world.freeze("transfer");
  const auto busy = std::array{cache.save(chain(4, 1), blocks), cache.save(chain(5, 1), blocks)};
  CHECK(cache.finish_write(first, {.when_full = WhenFull::refuse}).wait().ok());
  world.thaw();
  CHECK(cache.begin_write(chain(3, 1), 1h).wait().ok());
}

TEST_CASE("a session that holds slots is refused more, if other sessions have the rest") {
  World world({.pool_bytes = 1_MiB});
  const Cache cache = world.open(spec_of(16_KiB));
  Blocks blocks(20, 16_KiB);
  const WriteSession first = *cache.begin_write(chain(1, 20), 1h).wait();
  const WriteSession second = *cache.begin_write(chain(2, 20), 1h).wait();
  REQUIRE(cache.write(first, blocks).wait().ok());
  CHECK(cache.write(second, blocks).wait().code() == overloaded);
  REQUIRE(cache.finish_write(first).wait().ok());
  CHECK(cache.write(second, blocks).wait().ok());
  CHECK(cache.finish_write(second).wait()->count(ok) == 20);
}

TEST_CASE("a session with a slot in every slab does not shut larger blocks out") {
  World world({.pool_bytes = 4_MiB});
  const Cache small = world.open(spec_of(4_KiB));
  const auto filler = chain(1, 1008);
  REQUIRE(put(small, filler).ok());
  std::vector<Key> scattered;
  for (std::size_t i = 0; i < filler.size(); i += 16) scattered.push_back(filler[i]);
  REQUIRE(small.remove(scattered).wait().ok());

  const auto keys = chain(2, scattered.size());
  const WriteSession session = *small.begin_write(keys, 1h).wait();
  Blocks blocks(keys, 4_KiB);
  REQUIRE(small.write(session, blocks).wait().ok());

  CHECK(put(world.open(spec_of(1_MiB)), chain(3, 3)).ok());
  CHECK(small.finish_write(session).wait().ok());
  CHECK(serves(small, keys));
}

TEST_CASE("a reset ends every session, and frees what they hold") {
  World world;
  const Cache cache = world.open(spec_of(64));
  Blocks blocks(2, 64);
  const WriteSession session = *cache.begin_write(chain(1, 2), forever).wait();
  REQUIRE(cache.write(session, blocks).wait().ok());
  REQUIRE(cache.reset().wait().ok());
  CHECK(world.parts_in_pool() == 0);
  CHECK(cache.write(session, blocks).wait().code() == session_ended);
  CHECK(cache.finish_write(session).wait().code() == session_ended);
}

}  // namespace
}  // namespace kvactor::test
