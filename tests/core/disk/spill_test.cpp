#include "core/eviction/lru.hpp"
#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a block that leaves the pool still matches and loads, with no flush") {
  SimDisk disk;
  Life life(disk, {.pool_bytes = small_pool_bytes});
  put_chains(life, 1, 30);
  CHECK(prefix(life.cache, chain(1, 4)) == 4);
  CHECK(serves(life.cache, chain(1, 4)));
  CHECK(life.hits().disk == 4);
  CHECK(life.disk().spills_written == 29 * 4);
  CHECK(life.disk().written_bytes == 29 * 4 * block_bytes);
  CHECK(life.disk().spills_waiting == 0);
}

TEST_CASE("when the disk falls behind, spills are dropped and counted, and nothing waits") {
  SimDisk disk;
  Life life(disk, {.pool_bytes = GENERATE(as<std::uint64_t>(), 260_KiB, 16_MiB), .max_blocks = 16});
  put_chains(life, 1, 2);
  disk.is_frozen = true;
  put_chains(life, 2, 102);
  CHECK(serves(life.cache, chain(101, 4)));
  CHECK(life.world.elapsed() == 0ms);

  disk.is_frozen = false;
  const Result<Flushed> flushed = life.cache.flush().wait();
  REQUIRE(flushed.ok());
  std::size_t kept = 0;
  for (std::uint64_t number = 1; number < 102; ++number) {
    const std::size_t found = matching(life.cache, chain(number, 4));
    CHECK(loadable(life.cache, chain(number, 4)) == found);
    kept += found;
  }
  CHECK(flushed->dropped_parts > 100);
  CHECK(flushed->dropped_parts == 404 - kept);
  CHECK(life.disk().spills_dropped == 404 - kept);
  CHECK(life.disk().spills_written == kept);
  CHECK(life.cache.flush().wait()->dropped_parts == 0);
  CHECK(life.world.parts_in_pool() <= 16);
}

TEST_CASE("a chain that is longer than the pool is saved whole, as fast as the disk takes it") {
  SimDisk disk;
  disk.latency = [](const SimDisk::Call&) { return 1ms; };
  Life life(disk, {.pool_bytes = GENERATE(as<std::uint64_t>(), 260_KiB, 16_MiB), .max_blocks = 16});
  const auto keys = chain(1, 400);
  CHECK(put(life.cache, keys)->count(Code::ok) == keys.size());
  CHECK(life.cache.flush().wait()->dropped_parts == 0);
  CHECK(life.world.parts_in_pool() <= 16);
  CHECK(serves(life.cache, keys));
}

TEST_CASE("the blocks of a write session reach the disk once it is finished") {
  SimDisk disk;
  const auto keys = chain(1, 3);
  {
    Life life(disk);
    const WriteSession session = *life.cache.begin_write(keys, 1s).wait();
    Blocks blocks(keys, block_bytes);
    REQUIRE(life.cache.write(session, blocks).wait().ok());
    REQUIRE(life.flush());
    CHECK(life.disk().spills_written == 0);
    REQUIRE(life.cache.finish_write(session, {.skip = Mask::first(1)}).wait().ok());
  }
  CHECK(checked_load(Life(disk).cache, keys) == Codes{Code::miss, Code::ok, Code::ok});
}

TEST_CASE("spills that wait in every slab do not shut another size of part out") {
  SimDisk disk;
  Life life(disk, {.pool_bytes = 4_MiB, .policy = std::make_unique<core::Lru>()}, spec_of(4_KiB));
  const auto keys = chain(1, 63 * 16);
  REQUIRE(put(life.cache, keys).ok());
  REQUIRE(life.flush());
  std::vector<Key> one_of_each_slab;
  for (std::size_t i = 0; i < keys.size(); i += 16) one_of_each_slab.push_back(keys[i]);
  REQUIRE(life.cache.remove(one_of_each_slab).wait().ok());

  disk.is_frozen = true;
  for (std::uint64_t number = 2; number < 2 + 63; ++number) {
    REQUIRE(put(life.cache, chain(number, 1)).ok());
    life.world.run_until_idle();
  }
  CHECK(put(life.world.open(spec_of(64_KiB)), chain(1, 2)).ok());
}

TEST_CASE("a frozen disk takes only a quarter of memory.max_blocks") {
  SimDisk disk;
  Life life(disk, {.max_blocks = 16, .policy = std::make_unique<core::Lru>()});
  disk.is_frozen = true;
  put_chains(life, 1, 50);
  for (std::uint64_t number = 47; number < 50; ++number)
    CHECK(serves(life.cache, chain(number, 4)));
  CHECK(life.world.parts_in_pool() == 16);
}

TEST_CASE("flushes that wait for a frozen disk leave other calls their credits") {
  SimDisk disk;
  Life life(disk, {.queued_operations = 8});
  disk.is_frozen = true;
  put_chains(life, 1, 2);
  std::vector<Operation<Flushed>> flushes;
  while (flushes.size() < 20) {
    flushes.push_back(life.cache.flush());
    life.world.run_until_idle();
  }
  CHECK(serves(life.cache, chain(1, 4)));
  CHECK(life.world.elapsed() == 0ms);
  disk.is_frozen = false;
  CHECK(flushes[1].wait().ok());
  CHECK(flushes[2].wait().code() == Code::overloaded);
}

TEST_CASE("calls that wait for a frozen disk end on time, and use up nothing") {
  SimDisk disk;
  Life life(disk, {.queued_operations = 4});
  put_chains(life, 1, 3);
  disk.is_frozen = true;
  for (int round = 0; round < 100; ++round) {
    REQUIRE(life.cache.flush({.timeout = 1ms}).wait().code() == Code::sdk_timeout);
    REQUIRE(life.cache.remove(chain(1, 4), {.timeout = 1ms}).wait().code() == Code::sdk_timeout);
    const auto dropped = life.cache.flush({.timeout = forever});
    life.world.run_until_idle();
  }
  CHECK(life.world.elapsed() == 200ms);
  CHECK(life.world.leaks().empty());
  CHECK(serves(life.cache, chain(2, 4)));

  CHECK(life.cache.reset({.timeout = 1ms}).wait().code() == Code::sdk_timeout);
  CHECK(put(life.cache, chain(2, 4), {}, 2)->count(Code::ok) == 4);
  CHECK(serves(life.cache, chain(2, 4), 2));
}

TEST_CASE("shutdown writes what is left, and waits only so long for a slow disk") {
  const Duration latency = GENERATE(as<Duration>(), 1ms, 150ms);
  SimDisk disk;
  const auto keys = chain(1, 3000);
  {
    Life life(disk, {.pool_bytes = 64_MiB});
    disk.latency = [&](const SimDisk::Call&) { return latency; };
    REQUIRE(put(life.cache, keys).ok());
    life.world.runtime().shutdown();
    CHECK(life.world.elapsed() < 2s);
  }
  disk.latency = nullptr;
  const std::size_t kept = loadable(Life(disk).cache, keys);
  CHECK(kept > 0);
  CHECK((kept == keys.size()) == (latency == 1ms));
}

}  // namespace
}  // namespace kvactor::test
