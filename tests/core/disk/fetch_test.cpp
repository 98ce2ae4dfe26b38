#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("blocks of every size come back from disk exactly") {
  const std::uint64_t size_bytes =
      GENERATE(as<std::uint64_t>(), 1, 100, 4095, 4096, 4097, 64_KiB + 1, 832_KiB + 1, 3_MiB + 5);
  CAPTURE(size_bytes);
  SimDisk disk;
  const auto keys = chain(1, size_bytes < 4_KiB ? 700 : 3);
  put_on_disk(disk, keys, spec_of(size_bytes));

  Life life(disk, {}, spec_of(size_bytes));
  CHECK(disk.data_bytes_read == 0);
  CHECK(prefix(life.cache, keys) == keys.size());
  CHECK(serves(life.cache, keys));
  CHECK(life.world.leaks().empty());
}

TEST_CASE("a disk hit comes back into the pool, and the counters say which tier hit") {
  SimDisk disk;
  const auto keys = chain(1, 10);
  put_on_disk(disk, keys);
  Life life(disk);
  REQUIRE(serves(life.cache, std::span(keys).first(4)));
  REQUIRE(serves(life.cache, keys));
  CHECK(loadable(life.cache, chain(2, 5)) == 0);

  CHECK(life.hits().memory == 4);
  CHECK(life.hits().disk == 10);
  CHECK(life.disk().read_bytes == 10 * block_bytes);
  CHECK(disk.data_bytes_read == 10 * block_bytes);
  CHECK(life.disk().spills_written == 0);
  CHECK(put(life.cache, keys)->count(Code::already_stored) == 10);
}

TEST_CASE("a load gives each block its own code, wherever it is") {
  SimDisk disk;
  const auto keys = chain(1, 6);
  put_on_disk(disk, std::vector{keys[0], keys[3], keys[5]});
  Life life(disk);
  REQUIRE(put(life.cache, std::vector{keys[1], keys[4]}).ok());
  CHECK(checked_load(life.cache, keys) ==
        Codes{Code::ok, Code::ok, Code::miss, Code::ok, Code::ok, Code::ok});
}

TEST_CASE("a block may have one part in the pool and another on disk") {
  const CacheSpec spec = spec_of({{"tp0", 8_KiB}, {"tp1", 200}});
  SimDisk disk;
  const auto keys = chain(1, 20);
  put_on_disk(disk, keys, spec);
  Life life(disk, {}, spec);
  REQUIRE(life.cache.prefetch(keys, {.parts = {"tp0"}}).wait().ok());
  CHECK(life.disk().read_bytes == 20 * 8_KiB);
  REQUIRE(life.cache.remove(std::span(keys).last(1), {.parts = {"tp1"}}).wait().ok());

  const Codes codes = checked_load(life.cache, keys);
  CHECK(std::ranges::count(codes, Code::ok) == 19);
  CHECK(codes.back() == Code::miss);
  CHECK(life.disk().read_bytes == 20 * 8_KiB + 19 * 200);
}

TEST_CASE("concurrent loads of a block read it once") {
  SimDisk disk;
  const auto keys = chain(1, 12);
  put_on_disk(disk, keys);
  disk.latency = [](const SimDisk::Call&) { return 5ms; };
  Life life(disk, {.seed = GENERATE(as<std::uint64_t>(), 1, 2, 3)});

  std::vector<Blocks> buffers(5, Blocks(keys.size(), block_bytes));
  std::vector<Load> loads;
  loads.reserve(buffers.size());
  for (Blocks& blocks : buffers) loads.push_back(life.cache.load(keys, blocks));
  life.world.run_until_idle();
  // The one that began the read need not be there at its end.
  loads.front().cancel();
  for (std::size_t i = 1; i < loads.size(); ++i) {
    CHECK(loads[i].wait().ok());
    CHECK(buffers[i].holds(keys));
  }
  CHECK(disk.data_bytes_read == keys.size() * block_bytes);
  CHECK(life.world.leaks().empty());
}

TEST_CASE("loads that are larger than the pool work, several at once too") {
  SimDisk disk;
  const auto keys = chain(1, 300);
  put_on_disk(disk, keys);
  Life life(disk, {.pool_bytes = small_pool_bytes,
                   .max_blocks = GENERATE(as<std::optional<std::uint64_t>>(), std::nullopt, 1)});
  std::vector<Blocks> buffers(4, Blocks(keys.size(), block_bytes));
  std::vector<Load> loads;
  loads.reserve(buffers.size());
  for (Blocks& blocks : buffers) loads.push_back(life.cache.load(keys, blocks));
  for (std::size_t i = 0; i < loads.size(); ++i) {
    CHECK(loads[i].wait().ok());
    CHECK(buffers[i].holds(keys));
  }
  CHECK(life.world.leaks().empty());
}

TEST_CASE("a pool of one block is enough for the disk") {
  SimDisk disk;
  Life life(disk, {.pool_bytes = 20_KiB});
  const auto keys = chain(1, 10);
  CHECK(put(life.cache, keys).ok());
  CHECK(serves(life.cache, keys));
}

TEST_CASE("reading overlaps copying") {
  SimDisk disk;
  const auto keys = chain(1, 200);
  put_on_disk(disk, keys);
  disk.latency = [](const SimDisk::Call&) { return 1ms; };
  Life life(disk);
  std::size_t chunks_beside_reads = 0;
  life.world.on_chunk([&] {
    chunks_beside_reads += disk.is_busy() ? 1 : 0;
    return Code::ok;
  });
  CHECK(serves(life.cache, keys));
  CHECK(chunks_beside_reads > 0);
}

TEST_CASE("a short load is not held up behind a long one") {
  SimDisk disk;
  const auto many = chain(1, 500);
  const auto few = chain(2, 2);
  put_on_disk(disk, many);
  put_on_disk(disk, few);
  disk.latency = [](const SimDisk::Call&) { return 1ms; };
  Life life(disk);
  Blocks blocks(many.size(), block_bytes);
  const Load long_load = life.cache.load(many, blocks);
  life.world.run_until_idle();
  CHECK(serves(life.cache, few));
  CHECK(life.world.elapsed() <= 3ms);
  CHECK_FALSE(long_load.ready());
}

TEST_CASE("no layer is announced before every block has come from disk") {
  const CacheSpec spec = spec_of(block_bytes, 4);
  SimDisk disk;
  const auto keys = chain(1, 100);
  put_on_disk(disk, std::span(keys).subspan(1), spec);
  disk.latency = [](const SimDisk::Call&) { return 1ms; };
  Life life(disk, {.pool_bytes = 4_MiB}, spec);
  REQUIRE(put(life.cache, std::span(keys).first(1)).ok());

  Blocks blocks(keys.size(), block_bytes);
  Blocks expected(keys, block_bytes);
  const Load load = life.cache.load(keys, blocks);
  REQUIRE(load.wait_layer(0).ok());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    REQUIRE(same_bytes(blocks[i].first(block_bytes / 4), expected[i].first(block_bytes / 4)));
  }
}

TEST_CASE("the pool's layers are announced as soon as the disk is known to lack the rest") {
  SimDisk disk;
  Life life(disk, {}, spec_of(2_MiB, 2));
  const auto keys = chain(1, 2);
  REQUIRE(put(life.cache, std::span(keys).first(1)).ok());

  Blocks blocks(keys.size(), 2_MiB);
  life.world.freeze("copy_stream");
  const Load load = life.cache.load(keys, blocks);
  life.world.run_until_idle();
  life.world.thaw();
  CHECK(load.wait_layer(0).code() == Code::miss);
  // The second layer has not been copied yet, so it can still fail.
  life.world.on_chunk([] { return Code::internal_error; });
  CHECK(load.wait()->codes == Codes{Code::internal_error, Code::miss});
}

TEST_CASE("a load that times out on a slow disk leaves the caller's buffers alone") {
  SimDisk disk;
  const auto keys = chain(1, 8);
  put_on_disk(disk, keys);
  disk.latency = [](const SimDisk::Call&) { return 50ms; };
  Life life(disk);
  Blocks blocks(keys.size(), block_bytes);
  const Result<Report> loaded = life.cache.load(keys, blocks, {.timeout = 10ms}).wait();
  CHECK(loaded->count(Code::sdk_timeout) == keys.size());
  CHECK(life.world.elapsed() == 10ms);

  life.world.advance(1s);
  CHECK(all_are(blocks.all(), untouched));
  CHECK(life.world.leaks().empty());
  // The read was not in vain.
  CHECK(serves(life.cache, keys));
  CHECK(life.hits().memory == keys.size());
}

TEST_CASE("reads that never end keep only a share of a 16-block pool, and harm nothing later") {
  SimDisk disk;
  const auto keys = chain(1, 64);
  put_on_disk(disk, keys);
  Life life(disk, {.pool_bytes = small_pool_bytes});
  disk.is_frozen = true;
  for (std::size_t first = 0; first < keys.size(); first += 4) {
    Blocks blocks(4, block_bytes);
    REQUIRE(life.cache.load(std::span(keys).subspan(first, 4), blocks).wait().code() ==
            Code::sdk_timeout);
  }
  const Duration before = life.world.elapsed();
  for (std::uint64_t number = 2; number < 40; ++number) {
    REQUIRE(put(life.cache, chain(number, 8)).ok());
    REQUIRE(serves(life.cache, chain(number, 8)));
  }
  CHECK(life.world.elapsed() == before);

  disk.is_frozen = false;
  CHECK(serves(life.cache, chain(39, 8)));
  CHECK(serves(life.cache, keys));
  CHECK(life.world.leaks().empty());
}

TEST_CASE("a removal or a reset voids a read in flight") {
  SimDisk disk;
  const auto keys = chain(1, 4);
  put_on_disk(disk, keys);
  disk.latency = [](const SimDisk::Call& call) { return call.action == Action::read ? 50ms : 0ms; };
  Life life(disk);
  Blocks blocks(keys.size(), block_bytes);
  const Load load = life.cache.load(keys, blocks);
  life.world.run_until_idle();

  const bool resets = GENERATE(false, true);
  REQUIRE((resets ? life.cache.reset().wait().ok() : life.cache.remove(keys).wait().ok()));
  REQUIRE(put(life.cache, keys, {}, 2).ok());
  CHECK(load.wait()->count(Code::voided) == keys.size());
  CHECK(serves(life.cache, keys, 2));
  CHECK(life.world.leaks().empty());
}

TEST_CASE("a load that waits for the room of reads that fail is woken") {
  SimDisk disk;
  const auto keys = chain(1, 2);
  put_on_disk(disk, keys);
  disk.latency = [](const SimDisk::Call& call) { return call.action == Action::read ? 50ms : 0ms; };
  Life life(disk, {.pool_bytes = 20_KiB});
  Blocks first(1, block_bytes);
  Blocks second(1, block_bytes);
  const Load doomed = life.cache.load(std::span(keys).first(1), first);
  life.world.run_until_idle();
  const Load waiting = life.cache.load(std::span(keys).last(1), second);
  REQUIRE(life.cache.remove(std::span(keys).first(1)).wait().ok());
  CHECK(waiting.wait().ok());
  CHECK(life.world.elapsed() == 100ms);
}

TEST_CASE("a load that would not wait for room is refused when others hold the pool") {
  SimDisk disk;
  const auto keys = chain(1, 17);
  put_on_disk(disk, keys);
  Life life(disk, {.pool_bytes = small_pool_bytes});
  const auto pooled = std::span(keys).first(16);
  REQUIRE(serves(life.cache, pooled));

  life.world.freeze("copy_stream");
  Blocks held(16, block_bytes);
  const Load holder = life.cache.load(pooled, held);
  life.world.run_until_idle();
  Blocks blocks(1, block_bytes);
  const auto last = std::span(keys).last(1);
  CHECK(life.cache.load(last, blocks, {.when_full = WhenFull::refuse}).wait().code() ==
        Code::overloaded);
  const Load patient = life.cache.load(last, blocks);
  life.world.run_until_idle();
  life.world.thaw();
  CHECK(patient.wait().ok());
  CHECK(blocks.holds(last));
}

TEST_CASE("prefetch reads ahead of a load, which then needs no disk") {
  SimDisk disk;
  const auto keys = chain(1, 10);
  put_on_disk(disk, std::span(keys).first(9));
  Life life(disk);
  const Result<Report> fetched = life.cache.prefetch(keys).wait();
  CHECK(fetched.code() == Code::miss);
  CHECK(fetched->blocks == 9);
  CHECK(life.hits().disk == 0);

  disk.is_frozen = true;
  CHECK(serves(life.cache, std::span(keys).first(9)));
  CHECK(life.world.leaks().empty());
}

TEST_CASE("a prefetch takes half of the pool, for its first blocks") {
  SimDisk disk;
  const auto keys = chain(1, 100);
  put_on_disk(disk, keys);
  Life life(disk, {.pool_bytes = small_pool_bytes});
  const Result<Report> fetched = life.cache.prefetch(keys).wait();
  CHECK(fetched.code() == Code::no_space);
  CHECK(fetched->blocks == 9);
  disk.is_frozen = true;
  CHECK(serves(life.cache, std::span(keys).first(9)));
}

TEST_CASE("without a disk, prefetch says what the pool has and flush has nothing to wait for") {
  World world;
  const Cache cache = world.open(spec_of(block_bytes));
  const auto keys = chain(1, 2);
  REQUIRE(put(cache, std::span(keys).first(1)).ok());
  CHECK(cache.prefetch(keys).wait()->codes == Codes{Code::ok, Code::miss});
  CHECK(cache.flush().wait().ok());
  CHECK(cache.flush({.parts = {"tp0"}}).wait().code() == Code::invalid_argument);
  CHECK(cache.prefetch(std::vector{keys[0], keys[0]}).wait().code() == Code::invalid_argument);
}

}  // namespace
}  // namespace kvactor::test
