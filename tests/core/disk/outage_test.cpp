#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("one write in a hundred fails, and every block is written all the same") {
  SimDisk disk;
  std::size_t writes = 0;
  disk.faults = [&](const SimDisk::Call& call) {
    return call.action == Action::write && ++writes % 100 == 0 ? Fault::error : Fault::none;
  };
  Life life(disk, {.pool_bytes = small_pool_bytes});
  put_chains(life, 1, 400);
  CHECK(life.flush());
  CHECK(life.disk().io_errors > 0);
  CHECK(life.disk().spills_written == 399 * 4);
  CHECK(disk.warnings.size() == 1);
  for (std::uint64_t number = 1; number < 400; ++number)
    REQUIRE(serves(life.cache, chain(number, 4)));
  CHECK(life.world.leaks().empty());
}

TEST_CASE("flush fails while the disk does, and succeeds only once the blocks are durable") {
  const auto [action, suffix] = GENERATE(table<Action, const char*>({{Action::write, ".data"},
                                                                     {Action::write, ".index"},
                                                                     {Action::sync, ".data"},
                                                                     {Action::sync, ".index"},
                                                                     {Action::sync, ""},
                                                                     {Action::resize, ""},
                                                                     {Action::create, ""}}));
  CAPTURE(action, suffix);
  SimDisk disk;
  put_on_disk(disk, chain(1, 4));
  {
    Life life(disk, {.disk_bytes = 8_MiB});
    break_all(disk, action, suffix);
    REQUIRE(put(life.cache, chain(2, 100)).ok());
    CHECK(life.cache.flush().wait().code() == Code::file_io_error);
    CHECK(life.cache.flush().wait().code() == Code::file_io_error);
    CHECK(serves(life.cache, chain(2, 100)));

    disk.faults = nullptr;
    CHECK(life.flush());
    CHECK(life.world.leaks().empty());
    disk.lose_power();
  }
  Life life(disk);
  CHECK(serves(life.cache, chain(1, 4)));
  CHECK(serves(life.cache, chain(2, 100)));
}

TEST_CASE("a disk that fails every write keeps what it has") {
  SimDisk disk;
  Life life(disk, {.pool_bytes = small_pool_bytes, .disk_bytes = 4_MiB});
  put_chains(life, 1, 41);
  break_all(disk, Action::write, ".data");
  put_chains(life, 41, 300);
  for (std::uint64_t number = 1; number < 41; ++number) CHECK(serves(life.cache, chain(number, 4)));
}

TEST_CASE("an index that can never be written again does not fail every later flush") {
  SimDisk disk;
  Life life(disk);
  put_chains(life, 1, 2);
  REQUIRE(life.flush());
  const std::string bad = disk.names(".index").front();
  break_all(disk, Action::write, bad);
  put_chains(life, 2, 3);
  for (int attempt = 0; attempt < 3; ++attempt) life.flush();
  CHECK(life.flush());
  CHECK(std::ranges::count(disk.names(), bad) == 0);
}

TEST_CASE("syncs that keep failing on the whole disk cost no flushed block") {
  SimDisk disk;
  const auto keys = chain(1, 100);
  REQUIRE(put(Life(disk, {.disk_bytes = 4_MiB}).cache, keys).ok());
  {
    Life life(disk, {.disk_bytes = 4_MiB});
    REQUIRE(life.flush());
  }
  {
    Life life(disk, {.disk_bytes = 4_MiB});
    break_all(disk, Action::sync, "");
    for (std::uint64_t number = 2; number < 8; ++number) {
      CHECK_FALSE(life.flush());
      put_chains(life, number, number + 1);
    }
    disk.faults = nullptr;
    CHECK(life.flush());
  }
  CHECK(serves(Life(disk).cache, keys));
}

TEST_CASE(
    "a removal from an index that cannot be written succeeds in the end, by dropping its region") {
  SimDisk disk;
  const auto keys = chain(1, 45);
  {
    Life life(disk, {.disk_bytes = 4_MiB});
    REQUIRE(put(life.cache, keys).ok());
    REQUIRE(life.flush());
    const std::string bad = disk.names(".index").front();
    break_all(disk, Action::write, bad);
    const auto remove = [&] { return life.cache.remove(std::span(keys).first(1)).wait().ok(); };
    CHECK_FALSE(remove());
    CHECK((remove() || remove() || remove()));
    disk.faults = nullptr;
    disk.lose_power();
  }
  Life life(disk);
  CHECK(prefix(life.cache, keys) == 0);
  CHECK(serves(life.cache, std::span(keys).subspan(15)));
}

TEST_CASE("parts that a failed commit has given up after their eviction count as dropped") {
  SimDisk disk;
  Life life(disk, {.pool_bytes = small_pool_bytes});
  put_chains(life, 1, 11);
  break_all(disk, Action::sync, ".data");
  CHECK_FALSE(life.flush());
  disk.faults = nullptr;
  CHECK(life.cache.flush().wait()->dropped_parts == 24);
  std::size_t kept = 0;
  for (std::uint64_t number = 1; number < 11; ++number)
    kept += matching(life.cache, chain(number, 4));
  CHECK(kept == 16);
  CHECK(life.disk().spills_dropped == 24);
}

TEST_CASE("an outage that ends at any call costs no flushed block") {
  const auto keys = chain(1, 100);
  for (int failures = 1; failures < 40; ++failures) {
    CAPTURE(failures);
    SimDisk disk;
    {
      Life life(disk, {.disk_bytes = 4_MiB});
      REQUIRE(put(life.cache, keys).ok());
      REQUIRE(life.flush());
      disk.faults = [left = failures](const SimDisk::Call& call) mutable {
        return call.action == Action::sync && left-- > 0 ? Fault::error : Fault::none;
      };
      REQUIRE(put(life.cache, chain(2, 1)).ok());
      while (!life.flush()) continue;
      disk.faults = nullptr;
    }
    REQUIRE(serves(Life(disk).cache, keys));
  }
}

TEST_CASE("a region that cannot be written does not keep the others' records from their index") {
  SimDisk disk;
  disk.latency = [](const SimDisk::Call& call) { return call.action == Action::sync ? 9ms : 1ms; };
  {
    Life life(disk, {.disk_bytes = 4_MiB});
    REQUIRE(put(life.cache, chain(1, 20)).ok());
    REQUIRE(life.flush());
    const std::string bad = disk.names(".index").front();
    break_all(disk, Action::write, bad);
    const auto removal = life.cache.remove(chain(1, 1));
    life.world.run_until_idle();
    REQUIRE(put(life.cache, chain(2, 2)).ok());
    life.world.advance(1s);
    disk.faults = nullptr;
    disk.kill();
  }
  CHECK(serves(Life(disk).cache, chain(2, 2)));
}

TEST_CASE("a load that waits for the room of a spill is woken when that is given up") {
  SimDisk disk;
  put_on_disk(disk, chain(1, 1));
  disk.latency = [](const SimDisk::Call&) { return 5ms; };
  Life life(disk, {.pool_bytes = 20_KiB});
  break_all(disk, Action::resize, "");
  REQUIRE(put(life.cache, chain(2, 1)).ok());
  CHECK(serves(life.cache, chain(1, 1)));
  CHECK(life.world.elapsed() < 100ms);
}

}  // namespace
}  // namespace kvactor::test
