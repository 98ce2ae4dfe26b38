// Several disks share the work, and one that is slow holds up no other.

#include "tests/core/disk/several.hpp"

namespace kvactor::test {
namespace {

constexpr std::uint64_t wide_block_bytes = 1_MiB;
constexpr std::uint64_t disk_speed = 1'000'000'000;

void set_speed(Shelf& shelf) {
  for (SimDisk& disk : shelf.disks) {
    disk.bytes_per_second = disk_speed;
    disk.latency = [](const SimDisk::Call&) { return 50us; };
  }
}

Life start_wide(Shelf& shelf) {
  return shelf.start({}, {.pool_bytes = 256_MiB, .disk_bytes = 1_GiB}, spec_of(wide_block_bytes));
}

template <class Work>
double seconds_for(Life& life, Work work) {
  const Duration before = life.world.elapsed();
  work();
  return std::chrono::duration<double>(life.world.elapsed() - before).count();
}

TEST_CASE("four disks load and flush at least 3.6 times as fast as one") {
  const auto keys = chain(1, 96);
  Blocks blocks(keys.size(), wide_block_bytes);
  const auto measure = [&](std::size_t disks) {
    Shelf shelf(disks);
    set_speed(shelf);
    double saving = 0;
    {
      Life life = start_wide(shelf);
      saving = seconds_for(life, [&] {
        REQUIRE(life.cache.save(keys, blocks).wait().ok());
        REQUIRE(life.flush());
      });
    }
    Life life = start_wide(shelf);
    const double loading =
        seconds_for(life, [&] { REQUIRE(life.cache.load(keys, blocks).wait().ok()); });
    CHECK(life.hits().disk == keys.size());
    return std::pair(saving, loading);
  };
  const auto [one_saves, one_loads] = measure(1);
  const auto [four_save, four_load] = measure(4);
  CHECK(one_loads * disk_speed < 1.05 * static_cast<double>(keys.size() * wide_block_bytes));
  CHECK(one_saves / four_save >= 3.6);
  CHECK(one_loads / four_load >= 3.6);
}

TEST_CASE("disks are filled in proportion to the room that each really has") {
  const bool takes_time = GENERATE(false, true);
  Shelf shelf(3);
  if (takes_time) set_speed(shelf);
  shelf[2].room_bytes = 8_MiB * 16 / 15;
  Life life = shelf.start({}, {.pool_bytes = 4_MiB, .disk_bytes = 32_MiB});
  for (std::uint64_t number = 1; number <= 36; ++number) {
    REQUIRE(put(life.cache, chain(number, 64)).ok());
    REQUIRE(life.flush());
  }
  const auto mib = [&](std::size_t disk) {
    return static_cast<double>(shelf[disk].data_bytes_written) / 1_MiB;
  };
  CHECK(mib(0) == Approx(16).margin(1.5));
  CHECK(mib(1) == Approx(16).margin(1.5));
  CHECK(mib(2) == Approx(4).margin(1));
  for (std::uint64_t number = 1; number <= 36; ++number)
    CHECK(prefix(life.cache, chain(number, 64)) == 64);
}

TEST_CASE("a prefix is spread in runs of one I/O, and read back in those runs") {
  Shelf shelf(4);
  set_speed(shelf);
  const auto keys = chain(1, 512);
  const auto start = [&] {
    return shelf.start({}, {.pool_bytes = 128_MiB, .disk_bytes = 1_GiB}, spec_of(64_KiB));
  };
  {
    Life life = start();
    REQUIRE(put(life.cache, keys).ok());
    REQUIRE(life.flush());
  }
  Life life = start();
  std::size_t reads = 0;
  for (SimDisk& disk : shelf.disks) {
    disk.faults = [&](const SimDisk::Call& call) {
      reads += call.is(Action::read, ".data") ? 1 : 0;
      return Fault::none;
    };
  }
  CHECK(serves(life.cache, keys));
  CHECK(reads <= 32_MiB / 2_MiB + 4);
  for (SimDisk& disk : shelf.disks) {
    CHECK(disk.data_bytes_read >= 6_MiB);
    disk.faults = nullptr;
  }
}

TEST_CASE("a slow disk does not set the pace of saves") {
  Shelf shelf(3);
  set_speed(shelf);
  shelf[1].bytes_per_second = disk_speed / 20;
  Life life = shelf.start({}, {.pool_bytes = 8_MiB, .disk_bytes = 256_MiB}, spec_of(64_KiB));
  const auto keys = chain(1, 1024);
  const double seconds = seconds_for(life, [&] {
    REQUIRE(put(life.cache, keys).ok());
    REQUIRE(life.flush());
  });
  // With a third of the blocks, the slow disk would take 0.45 s, and one fast disk alone 0.07 s.
  CHECK(seconds < 0.1);
  CHECK(prefix(life.cache, keys) == keys.size());
}

TEST_CASE("loads from a disk that hangs leave the other disks their share of the pool") {
  Shelf shelf(2);
  const auto there = chain(1, 40);
  const auto elsewhere = chain(2, 40);
  {
    Life life = shelf.start({0});
    put_below(life, there);
  }
  {
    Life life = shelf.start({1});
    put_below(life, elsewhere);
  }
  Life life = shelf.start();
  shelf[0].is_frozen = true;
  std::deque<Blocks> buffers;
  std::vector<Operation<Report>> stuck;
  for (std::size_t first = 0; first < there.size(); first += 4) {
    stuck.push_back(
        life.cache.load(std::span(there).subspan(first, 4), buffers.emplace_back(4, block_bytes)));
  }
  life.world.run_until_idle();
  CHECK(seconds_for(life, [&] { CHECK(serves(life.cache, elsewhere)); }) == 0);
  CHECK(seconds_for(life, [&] { CHECK(put(life.cache, chain(3, 40)).ok()); }) < 0.2);
}

TEST_CASE("a flush does not wait for a disk that hangs with nothing to sync") {
  Shelf shelf(2);
  Life life = shelf.start();
  put_chains(life, 1, 5);
  REQUIRE(life.flush());
  shelf[1].is_frozen = true;
  CHECK(seconds_for(life, [&] { CHECK(life.flush()); }) < 0.2);
}

TEST_CASE("one full file system leaves the writes to the others, and all of them fail a flush") {
  Shelf shelf(2);
  Life life = shelf.start({}, {.pool_bytes = 4_MiB});
  shelf[0].room_bytes = 0;
  put_chains(life, 1, 10);
  CHECK(life.flush());
  CHECK(life.disk().disks_in_use == 2);

  shelf[1].room_bytes = 0;
  REQUIRE(put(life.cache, chain(10, 100)).ok());
  CHECK(life.cache.flush().wait().code() == Code::no_space);
  shelf[0].room_bytes = UINT64_MAX;
  life.world.advance(2s);
  CHECK(life.flush());
}

}  // namespace
}  // namespace kvactor::test
