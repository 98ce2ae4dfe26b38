// Short matches and small loads, which run on their caller's thread.

#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a short match and a small load are complete when they return, and send no message") {
  World world;
  const Cache cache = world.open(spec_of({{"tp0", 4_KiB, 2}, {"tp1", 100}}));
  const auto keys = chain(1, 4);
  REQUIRE(put(cache, std::span(keys).first(3)).ok());
  world.run_until_idle();

  const Operation<Report> match = cache.match(keys);
  REQUIRE(match.ready());
  CHECK(match.wait()->codes == Codes{Code::ok, Code::ok, Code::ok, Code::miss});
  Blocks blocks(3, 4_KiB + 100);
  const Load load = cache.load(std::span(keys).first(3), blocks, {.skip = Mask::first(1)});
  REQUIRE(load.ready());
  CHECK(load.wait()->codes == Codes{Code::skipped, Code::ok, Code::ok});
  CHECK(load.wait_layer(1).ok());
  CHECK((all_are(blocks[0], untouched) && blocks.holds(1, keys[1]) && blocks.holds(2, keys[2])));
  CHECK(world.runtime().statistics().hits.memory == 2);
  CHECK_FALSE(world.step());
  CHECK(world.leaks().empty());
}

TEST_CASE("a small load whose slot is reused during its copy misses, and leaves its buffer alone") {
  World world({.pool_bytes = 128_KiB});
  const Cache cache = world.open(spec_of(4_KiB));
  const auto keys = chain(1, 1);
  REQUIRE(put(cache, keys).ok());

  const int change = GENERATE(0, 1, 2);
  world.on_chunk([&] {
    world.on_chunk(nullptr);
    if (change == 1) REQUIRE(cache.remove(keys).wait().ok());
    if (change == 2) REQUIRE(cache.reset().wait().ok());
    for (std::uint64_t other = 2; other < 200; ++other) REQUIRE(put(cache, chain(other, 1)).ok());
    return Code::ok;
  });
  Blocks blocks(1, 4_KiB);
  CHECK(cache.load(keys, blocks).wait().code() == (change == 2 ? Code::voided : Code::miss));
  CHECK(all_are(blocks.all(), untouched));
}

TEST_CASE("a short match finds what only the disk has, also after a restart") {
  SimDisk disk;
  const auto keys = chain(1, 64);
  for (const bool is_restart : {false, true}) {
    World world({.pool_bytes = 128_KiB, .disk = &disk});
    const Cache cache = world.open(spec_of(4_KiB));
    for (std::size_t block = 0; !is_restart && block + 1 < keys.size(); ++block) {
      REQUIRE(put(cache, {&keys[block], 1}).ok());
      REQUIRE(cache.flush().wait().ok());
    }
    world.run_until_idle();
    const Operation<Report> match = cache.match(keys);
    REQUIRE(match.ready());
    CHECK(match.wait()->blocks == keys.size() - 1);
    CHECK(serves(cache, std::span(keys).first(1)));
  }
}

TEST_CASE("a call of a new epoch does not read an index that has not heard of the reset") {
  World world;
  const Cache cache = world.open(spec_of(4_KiB));
  const auto keys = chain(1, 2);
  REQUIRE(put(cache, keys).ok());
  world.freeze("storage");
  REQUIRE(cache.reset({.timeout = 1s}).wait().code() == Code::sdk_timeout);
  CHECK(prefix(cache, keys) == 0);
  CHECK_FALSE(serves(cache, keys));
  world.thaw();
}

TEST_CASE("a small load waits for its credit like any other") {
  World world({.queued_operations = 1});
  const Cache cache = world.open(spec_of(4_KiB));
  const auto keys = chain(1, 1);
  REQUIRE(put(cache, keys).ok());
  Blocks others(chain(2, 1), 4_KiB);
  const Operation<Report> save = cache.save(chain(2, 1), others);
  Blocks blocks(1, 4_KiB);
  CHECK(cache.load(keys, blocks, {.when_full = WhenFull::refuse}).wait().code() ==
        Code::overloaded);
  const Load load = cache.load(keys, blocks);
  CHECK_FALSE(load.ready());
  CHECK((load.wait().ok() && blocks.holds(keys)));
}

}  // namespace
}  // namespace kvactor::test
