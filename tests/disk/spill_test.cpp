#include "core/lru.hpp"
#include "tests/disk/simulated.hpp"

namespace kvactor::test {
namespace {

/// Saves chains of four, each of which the disk has time to take.
void put_chains(Life& life, std::uint64_t first, std::uint64_t end) {
  for (std::uint64_t number = first; number < end; ++number) {
    REQUIRE(put(life.cache, chain(number, 4)).ok());
    life.world.run_until_idle();
  }
}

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
  Life life(disk, {.pool_bytes = small_pool_bytes, .disk_bytes = 2_MiB});
  put_chains(life, 1, 50);
  std::size_t created = 0;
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
  break_all(disk, Action::write, bad.c_str());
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
    break_all(disk, Action::write, bad.c_str());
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
    break_all(disk, Action::write, bad.c_str());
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

TEST_CASE("the largest part that a disk takes does not push the note of an epoch round for ever") {
  SimDisk disk;
  Life life(disk, {.disk_bytes = 1_MiB});
  REQUIRE(life.cache.reset().wait().ok());
  std::uint64_t size_bytes = 1_MiB;
  while (!life.world.runtime().open(spec_of(size_bytes))) size_bytes -= 4_KiB;
  std::size_t calls = 0;
  disk.faults = [&](const SimDisk::Call&) { return ++calls == 1000 ? Fault::crash : Fault::none; };
  REQUIRE(put(life.world.open(spec_of(size_bytes)), chain(1, 3)).ok());
  CHECK(life.flush());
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

}  // namespace
}  // namespace kvactor::test
