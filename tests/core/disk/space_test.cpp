#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("ten times the quota stays within it, in a few files, and the newest blocks are kept") {
  const std::uint64_t size_bytes = GENERATE(as<std::uint64_t>(), 64, 4_KiB, 40_KiB, 300_KiB);
  CAPTURE(size_bytes);
  constexpr std::uint64_t quota_bytes = 2_MiB;
  const std::size_t per_chain = std::max<std::size_t>(1, 64_KiB / (size_bytes + 128));
  const std::uint64_t chains = 10 * quota_bytes / (per_chain * (size_bytes + 128));
  SimDisk disk;
  Life life(disk, {.pool_bytes = 640_KiB, .disk_bytes = quota_bytes}, spec_of(size_bytes));
  for (std::uint64_t number = 1; number <= chains; ++number) {
    REQUIRE(put(life.cache, chain(number, per_chain)).ok());
    life.world.run_until_idle();
    REQUIRE(life.disk().used_bytes <= quota_bytes);
  }
  CHECK(disk.peak_bytes <= quota_bytes);
  CHECK(disk.names().size() <= 80);
  CHECK(matching(life.cache, chain(1, per_chain)) == 0);
  for (std::uint64_t number = chains - chains / 16; number <= chains; ++number) {
    REQUIRE(serves(life.cache, chain(number, per_chain)));
  }
  CHECK(life.disk().spills_dropped + life.disk().spills_failed == 0);
  CHECK(life.world.leaks().empty());
}

TEST_CASE(
    "a disk that turns over writes over its files, or where it cannot rename them makes new ones") {
  const bool can_rename = GENERATE(true, false);
  SimDisk disk;
  std::size_t created = 0;
  Life life(disk, {.pool_bytes = small_pool_bytes, .disk_bytes = 2_MiB});
  put_chains(life, 1, 50);
  disk.faults = [&](const SimDisk::Call& call) {
    created += call.is(Action::create, ".data") ? 1 : 0;
    return call.action == Action::rename && !can_rename ? Fault::error : Fault::none;
  };
  put_chains(life, 50, 150);
  CHECK((created == 0) == can_rename);
  CHECK(disk.names(".data").size() == disk.names(".index").size());
  CHECK(disk.peak_bytes <= 2_MiB);
  CHECK(serves(life.cache, chain(130, 4)));
}

TEST_CASE("files whose blocks were all removed are written over too") {
  SimDisk disk;
  std::size_t created = 0;
  Life life(disk, {.pool_bytes = small_pool_bytes, .disk_bytes = 2_MiB});
  put_chains(life, 1, 50);
  REQUIRE(life.flush());
  for (std::uint64_t number = 1; number < 50; ++number) {
    REQUIRE(life.cache.remove(chain(number, 4)).wait().ok());
  }
  disk.faults = [&](const SimDisk::Call& call) {
    created += call.is(Action::create, ".data") ? 1 : 0;
    return Fault::none;
  };
  put_chains(life, 50, 100);
  CHECK(created == 0);
  CHECK(serves(life.cache, chain(90, 4)));
  CHECK(matching(life.cache, chain(49, 4)) == 0);
}

TEST_CASE("a block that is in use stays on a disk that turns over") {
  SimDisk disk;
  Life life(disk, {.pool_bytes = small_pool_bytes, .disk_bytes = 4_MiB});
  put_chains(life, 1, 3);
  for (std::uint64_t first = 3; first < 400; first += 10) {
    put_chains(life, first, first + 10);
    REQUIRE(serves(life.cache, chain(1, 4)));
  }
  CHECK(matching(life.cache, chain(2, 4)) == 0);
}

TEST_CASE("a file system that is smaller than the quota turns over like a small disk") {
  SimDisk disk;
  disk.room_bytes = 3_MiB;
  Life life(disk, {.pool_bytes = small_pool_bytes, .disk_bytes = 200_GiB});
  put_chains(life, 1, 500);
  for (std::uint64_t number = 470; number < 500; ++number)
    CHECK(serves(life.cache, chain(number, 4)));
  CHECK(life.disk().io_errors == 0);
  REQUIRE(disk.warnings.size() == 1);
  CHECK(disk.warnings[0].find("disk.size") != std::string::npos);
}

TEST_CASE("on a disk that others fill, reads go on, drops are counted, and it heals") {
  SimDisk disk;
  Life life(disk, {.pool_bytes = small_pool_bytes});
  put_chains(life, 1, 11);
  REQUIRE(life.flush());

  disk.room_bytes = 0;
  put_chains(life, 11, 31);
  CHECK(life.cache.flush().wait().code() == Code::no_space);
  CHECK(life.disk().spills_failed >= 80);
  CHECK(life.disk().spills_dropped >= 64);
  CHECK(life.cache.remove(chain(10, 4)).wait().ok());
  for (std::uint64_t number = 1; number < 10; ++number) CHECK(serves(life.cache, chain(number, 4)));

  put_chains(life, 31, 32);
  disk.room_bytes = UINT64_MAX;
  CHECK(life.flush());
  put_chains(life, 32, 50);
  CHECK(serves(life.cache, chain(31, 4)));
  CHECK(life.world.leaks().empty());
}

TEST_CASE("the largest part that a disk takes does not push the note of an epoch round for ever") {
  SimDisk disk;
  Life life(disk, {.disk_bytes = 1_MiB});
  REQUIRE(life.cache.reset().wait().ok());
  std::uint64_t size_bytes = 1_MiB;
  while (!life.world.runtime().open(spec_of(size_bytes))) size_bytes -= 4_KiB;
  disk.faults = [calls = 0](const SimDisk::Call&) mutable {
    return ++calls == 1000 ? Fault::crash : Fault::none;
  };
  REQUIRE(put(life.world.open(spec_of(size_bytes)), chain(1, 3)).ok());
  CHECK(life.flush());
}

TEST_CASE("a cache whose part the disk could never hold is refused") {
  SimDisk disk;
  Life life(disk, {.disk_bytes = 1_MiB});
  const Result<Cache> opened = life.world.runtime().open(spec_of(1_MiB));
  CHECK(opened.code() == Code::no_space);
  CHECK(opened.message().find("disk.size") != std::string::npos);

  const Cache barely = life.world.open(spec_of(900_KiB));
  REQUIRE(put(barely, chain(1, 3)).ok());
  CHECK(barely.flush().wait().ok());
  CHECK(disk.peak_bytes <= 1_MiB);
}

TEST_CASE("the hole in the open file is not reported as used, and shutdown cuts it off") {
  SimDisk disk;
  {
    Life life(disk);
    put_chains(life, 1, 2);
    CHECK(life.disk().used_bytes == 4 * block_bytes + 4_KiB);
  }
  CHECK(disk.bytes(disk.names(".data").at(0)).size() == 4 * block_bytes);
}

}  // namespace
}  // namespace kvactor::test
