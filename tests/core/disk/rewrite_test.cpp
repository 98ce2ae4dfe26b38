// What a disk keeps of a region that it drops.

#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

/// It has about 16 regions of seven blocks.
WorldOptions small_disk(std::uint64_t seed = 1) {
  return {.pool_bytes = small_pool_bytes, .seed = seed, .disk_bytes = 2_MiB};
}

/// Saves chains that are never used again, and between them loads chain 1.
void turn_over(Life& life, std::uint64_t first, std::uint64_t end) {
  for (std::uint64_t number = first; number < end; ++number) {
    put_chains(life, number, number + 1);
    if (number % 6 == 0) REQUIRE(serves(life.cache, chain(1, 4)));
  }
}

std::size_t blocks_held(const Cache& cache, std::uint64_t first, std::uint64_t end) {
  std::size_t blocks = 0;
  for (std::uint64_t number = first; number < end; ++number) {
    blocks += matching(cache, chain(number, 4));
  }
  return blocks;
}

TEST_CASE("reading writes nothing and loses nothing, however full the disk is") {
  const std::uint64_t end = GENERATE(23, 27, 29, 70);
  const bool saves_hits = GENERATE(false, true);
  CAPTURE(end, saves_hits);
  SimDisk disk;
  Life life(disk, small_disk());
  put_chains(life, 1, end);
  REQUIRE(life.flush());
  const std::size_t held = blocks_held(life.cache, 1, end);
  const std::uint64_t written_bytes = disk.data_bytes_written;
  CHECK(held >= std::min<std::size_t>(4 * (end - 1), 100));

  for (std::uint64_t i = 0; i < 4 * end; ++i) {
    const auto keys = chain(1 + i % (end - 1), 4);
    if (loadable(life.cache, keys) == 4 && saves_hits) REQUIRE(put(life.cache, keys).ok());
    life.world.advance(1s);
  }
  CHECK(disk.data_bytes_written == written_bytes);
  CHECK(blocks_held(life.cache, 1, end) == held);
}

TEST_CASE("a block in use is copied once in each lap, with its bytes, and others are not") {
  const std::uint64_t size_bytes = GENERATE(as<std::uint64_t>(), 3000, 5000, 16_KiB);
  SimDisk disk;
  {
    Life life(disk, {.pool_bytes = 128_KiB, .disk_bytes = 2_MiB}, spec_of(size_bytes));
    turn_over(life, 1, 400);
    const Statistics::Disk done = life.disk();
    const std::uint64_t laps = disk.data_bytes_written / 1800_KiB;
    CHECK(done.parts_rewritten >= 4);
    CHECK(done.parts_rewritten <= 4 * laps);
    CHECK(done.written_bytes == (done.spills_written + done.parts_rewritten) * size_bytes);
    CHECK(disk.peak_bytes <= 2_MiB);
    CHECK(life.world.leaks().empty());
  }
  Life life(disk, small_disk(), spec_of(size_bytes));
  CHECK(serves(life.cache, chain(1, 4)));
  CHECK(matching(life.cache, chain(2, 4)) == 0);
}

TEST_CASE("a region that is mostly in use stays without being copied") {
  SimDisk disk;
  Life life(disk, small_disk());
  const auto hot = chain(1, 28);
  REQUIRE(put(life.cache, hot).ok());
  for (std::uint64_t first = 2; first < 100; first += 4) {
    put_chains(life, first, first + 4);
    REQUIRE(serves(life.cache, hot));
  }
  CHECK(life.disk().parts_rewritten == 0);
  CHECK(matching(life.cache, chain(50, 4)) == 0);
}

TEST_CASE("a disk on which every block is in use still takes new ones") {
  SimDisk disk;
  {
    Life life(disk, {.pool_bytes = 4_MiB, .disk_bytes = 2_MiB});
    for (std::uint64_t end = 2; end <= 60; ++end) {
      put_chains(life, end - 1, end);
      for (std::uint64_t number = 1; number < end; ++number) loadable(life.cache, chain(number, 4));
    }
    REQUIRE(life.flush());
    CHECK(life.disk().parts_rewritten <= 3 * life.disk().spills_written);
  }
  CHECK(serves(Life(disk, small_disk()).cache, chain(59, 4)));
}

TEST_CASE("after a restart a full disk gives up only the room that new blocks need") {
  SimDisk disk;
  std::size_t held = 0;
  {
    Life life(disk, small_disk());
    put_chains(life, 1, 29);
    held = blocks_held(life.cache, 1, 29);
  }
  Life life(disk, small_disk());
  REQUIRE(serves(life.cache, chain(3, 4)));
  put_chains(life, 100, 107);
  CHECK(blocks_held(life.cache, 100, 107) == 28);
  CHECK(blocks_held(life.cache, 1, 29) >= held - 28 - 7);
  CHECK(serves(life.cache, chain(3, 4)));
  CHECK(matching(life.cache, chain(2, 4)) == 0);
}

TEST_CASE("a crash at any call of a rewrite keeps the flushed blocks that are in use") {
  const bool loses_power = GENERATE(false, true);
  bool has_crashed = true;
  for (std::uint64_t fuse = 1; has_crashed; ++fuse) {
    CAPTURE(loses_power, fuse);
    SimDisk disk(fuse);
    {
      Life life(disk, {.pool_bytes = small_pool_bytes, .seed = fuse, .disk_bytes = 1_MiB});
      REQUIRE(put(life.cache, chain(1, 2)).ok());
      put_chains(life, 2, 13);
      REQUIRE(life.flush());
      REQUIRE(serves(life.cache, chain(1, 2)));
      REQUIRE(life.disk().parts_rewritten == 0);
      disk.faults = [fuse, calls = std::uint64_t{0}](const SimDisk::Call&) mutable {
        return ++calls == fuse ? Fault::crash : Fault::none;
      };
      put_chains(life, 13, 16);
      has_crashed = disk.is_killed();
      REQUIRE((has_crashed || life.disk().parts_rewritten == 2));
      REQUIRE((has_crashed || matching(life.cache, chain(2, 1)) == 0));
      loses_power ? disk.lose_power() : disk.kill();
    }
    disk.faults = nullptr;
    REQUIRE(serves(Life(disk, {.disk_bytes = 1_MiB}).cache, chain(1, 2)));
  }
}

TEST_CASE("a removal, a reset or a load may come at any step of a rewrite") {
  enum class Call : std::uint8_t { remove, reset, load };
  const Call call = GENERATE(Call::remove, Call::reset, Call::load);
  const auto keys = chain(1, 4);
  bool is_rewritten = false;
  for (std::uint64_t wait_ms = 0; !is_rewritten; ++wait_ms) {
    CAPTURE(call, wait_ms);
    REQUIRE(wait_ms < 100);
    SimDisk disk(wait_ms);
    {
      Life life(disk, small_disk(wait_ms));
      turn_over(life, 1, 25);
      put_chains(life, 25, 27);
      REQUIRE(life.flush());
      REQUIRE(life.disk().parts_rewritten == 0);
      disk.latency = [](const SimDisk::Call& each) {
        return each.action == Action::read ? 3ms : 2ms;
      };
      REQUIRE(put(life.cache, chain(29, 12)).ok());
      for (std::uint64_t i = 0; i < wait_ms; ++i) life.world.advance(1ms);
      is_rewritten = life.disk().parts_rewritten == 4;
      if (call == Call::remove) REQUIRE(life.cache.remove(keys).wait().ok());
      if (call == Call::reset) REQUIRE(life.cache.reset().wait().ok());
      if (call == Call::load) REQUIRE(serves(life.cache, keys));
      REQUIRE(life.flush());
      put_chains(life, 30, 33);
      REQUIRE(life.flush());
      REQUIRE(life.world.leaks().empty());
      disk.lose_power();
    }
    disk.latency = nullptr;
    REQUIRE(loadable(Life(disk, small_disk()).cache, keys) == (call == Call::load ? 4 : 0));
  }
}

TEST_CASE("a rewrite that meets a fault copies no wrong byte, and holds no spill up") {
  const auto [action, fault] = GENERATE(table<Action, Fault>({{Action::read, Fault::flipped},
                                                              {Action::read, Fault::error},
                                                              {Action::write, Fault::error}}));
  SimDisk disk;
  Life life(disk, small_disk());
  turn_over(life, 1, 25);
  put_chains(life, 25, 27);
  // The first read that follows is the rewriter's, and so is the next write after that.
  bool has_read = false;
  bool has_struck = false;
  disk.faults = [&, action = action, fault = fault](const SimDisk::Call& call) {
    has_read |= call.is(Action::read, ".data");
    const bool strikes = has_read && call.is(action, ".data") && !std::exchange(has_struck, true);
    return strikes ? fault : Fault::none;
  };
  put_chains(life, 27, 36);
  CHECK(has_struck);
  CHECK(life.flush());
  CHECK(life.disk().io_errors + life.disk().checksum_failures == 1);
  const std::size_t kept = matching(life.cache, chain(1, 4));
  CHECK(kept == life.disk().parts_rewritten);
  CHECK(loadable(life.cache, chain(1, 4)) == kept);
  CHECK(blocks_held(life.cache, 27, 36) == 36);
  disk.faults = nullptr;
}

}  // namespace
}  // namespace kvactor::test
