#include "core/disk/recovery.hpp"
#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a block is found again only under its whole identity") {
  SimDisk disk;
  const auto keys = chain(1, 3);
  put_on_disk(disk, keys);
  Life life(disk);
  std::vector<CacheSpec> others(8, spec_of(block_bytes));
  others[0].model = "other";
  others[1].revision = "2";
  others[2].dtype = "fp8";
  others[3].layout = "HND";
  others[4].block_tokens = 8;
  others[5].parts[0].name = "tp1";
  others[6].parts[0].layers = 2;
  others[7].parts.push_back({"tp1", block_bytes});
  for (const CacheSpec& spec : others) {
    const Cache cache = life.world.open(spec);
    CHECK(cache.match(keys, {.parts = {spec.parts[0].name}}).wait()->blocks == 0);
    CHECK(loadable(cache, keys) == 0);
    CHECK(cache.reset().wait().ok());
  }
  CHECK(serves(life.cache, keys));
}

TEST_CASE("a crash at any call loses no flushed block, and undoes no removal or reset") {
  const bool loses_power = GENERATE(false, true);
  const CacheSpec other = spec_of(100);
  bool has_crashed = true;
  for (std::uint64_t fuse = 1; has_crashed; ++fuse) {
    CAPTURE(loses_power, fuse);
    SimDisk disk(fuse);
    std::uint64_t calls = 0;
    disk.faults = [&](const SimDisk::Call&) {
      return ++calls == fuse ? Fault::crash : Fault::none;
    };
    std::vector<bool> passed;
    {
      Life life(disk, {.pool_bytes = 4_MiB, .seed = fuse, .disk_bytes = 4_MiB});
      const Cache tiny = life.world.open(other);
      REQUIRE(put(life.cache, chain(1, 20)).ok());
      REQUIRE(put(life.cache, chain(2, 20)).ok());
      REQUIRE(put(tiny, chain(1, 50)).ok());
      passed.push_back(life.flush());
      passed.push_back(life.cache.remove(chain(2, 20)).wait().ok());
      REQUIRE(put(tiny, chain(2, 50)).ok());
      passed.push_back(tiny.reset().wait().ok());
      REQUIRE(put(life.cache, chain(3, 20)).ok());
      life.world.run_until_idle();
      has_crashed = disk.is_killed();
      loses_power ? disk.lose_power() : disk.kill();
    }
    disk.faults = nullptr;
    Life life(disk, {.pool_bytes = 4_MiB, .disk_bytes = 4_MiB});
    const Cache tiny = life.world.open(other);
    const std::size_t unflushed = matching(life.cache, chain(3, 20));
    // Only a loss of power can leave a record without its data.
    REQUIRE((loadable(life.cache, chain(3, 20)) == unflushed || loses_power));
    REQUIRE((loadable(life.cache, chain(1, 20)) == 20 || !passed[0]));
    REQUIRE((loadable(life.cache, chain(2, 20)) == 0 || !passed[1]));
    REQUIRE((loadable(tiny, chain(1, 50)) + loadable(tiny, chain(2, 50)) == 0 || !passed[2]));
    REQUIRE(disk.names(".index").size() == disk.names(".data").size());
  }
}

TEST_CASE("twenty crashes, once with a smaller quota, keep the flushed blocks and add no files") {
  SimDisk disk;
  for (std::uint64_t round = 1; round <= 20; ++round) {
    const std::uint64_t quota_bytes = round == 12 ? 2_MiB : 8_MiB;
    Life life(disk, {.pool_bytes = 4_MiB, .seed = round, .disk_bytes = quota_bytes});
    disk.peak_bytes = 0;
    if (round > 1) REQUIRE(serves(life.cache, chain(round - 1, 20)));
    REQUIRE(put(life.cache, chain(round, 20)).ok());
    REQUIRE(life.flush());
    REQUIRE(put(life.cache, chain(100 + round, 20)).ok());
    for (std::uint64_t step = 0; step < round; ++step) life.world.step();
    REQUIRE(disk.peak_bytes <= quota_bytes);
    disk.lose_power();
  }
  CHECK(disk.names().size() <= 36);
}

TEST_CASE("restarts fill the newest file up") {
  SimDisk disk;
  for (std::uint64_t round = 1; round <= 50; ++round) put_on_disk(disk, chain(round, 2));
  CHECK(disk.names().size() == 2);
  Life life(disk);
  for (std::uint64_t round = 1; round <= 50; ++round) CHECK(serves(life.cache, chain(round, 2)));
}

TEST_CASE("a quota that is smaller than one file keeps what fits of it") {
  SimDisk disk;
  put_on_disk(disk, chain(1, 200));
  Life life(disk, {.disk_bytes = 1_MiB});
  CHECK(life.disk().used_bytes <= 1_MiB);
  REQUIRE(disk.warnings.size() == 1);
  CHECK_THAT(disk.warnings[0], says("more than disk.size"));
  CHECK(prefix(life.cache, chain(1, 200)) == 59);
  CHECK(serves(life.cache, chain(1, 59)));
}

TEST_CASE("a reset with writes in flight leaves only the new epoch, whose number is kept") {
  SimDisk disk;
  const auto keys = chain(1, 40);
  put_on_disk(disk, std::span(keys).first(20));
  disk.latency = [](const SimDisk::Call& call) { return call.action == Action::write ? 9ms : 0ms; };
  {
    Life life(disk);
    REQUIRE(put(life.cache, keys).ok());
    life.world.run_until_idle();
    REQUIRE(life.cache.reset().wait()->counter == 1);
    life.world.advance(1s);
    disk.lose_power();
  }
  {
    Life life(disk);
    CHECK(matching(life.cache, keys) == 0);
    REQUIRE(life.cache.reset().wait()->counter == 2);
    REQUIRE(put(life.cache, std::span(keys).first(5), {}, 2).ok());
  }
  Life life(disk);
  CHECK(loadable(life.cache, keys, 2) == 5);
  CHECK(life.cache.reset().wait()->counter == 3);
}

TEST_CASE("the epoch's number outlasts the file that it was noted in") {
  SimDisk disk;
  {
    Life life(disk, {.disk_bytes = 1_MiB});
    REQUIRE(life.cache.reset().wait().ok());
    const Cache busy = life.world.open(spec_of(8_KiB));
    REQUIRE(put(busy, chain(1, 500)).ok());
  }
  CHECK(Life(disk).cache.reset().wait()->counter == 2);
}

TEST_CASE("a note of the epoch that was lost is written again") {
  SimDisk disk;
  const bool is_by_age = GENERATE(false, true);
  if (is_by_age) REQUIRE(Life(disk, {.disk_bytes = 1_MiB}).cache.reset().wait().ok());
  {
    Life life(disk, {.disk_bytes = 1_MiB}, spec_of(8_KiB));
    REQUIRE(put(life.cache, chain(1, 500)).ok());
    REQUIRE(life.flush());
    const Cache late = life.world.open(spec_of(block_bytes));
    if (!is_by_age) {
      break_all(disk, Action::write, ".index");
      REQUIRE_FALSE(late.reset().wait().ok());
      disk.faults = nullptr;
    }
    REQUIRE(life.flush());
  }
  CHECK(Life(disk).cache.reset().wait()->counter == 2);
}

TEST_CASE("a disk that is out during any stretch of a start loses nothing") {
  SimDisk disk;
  const auto keys = chain(1, 45);
  REQUIRE(put(Life(disk, {.disk_bytes = 4_MiB}).cache, keys).ok());
  std::size_t refusals = 0;
  for (std::size_t from = 0; from < 3; ++from) {
    for (std::size_t to = from + 1; to < from + 30; ++to) {
      CAPTURE(from, to);
      disk.faults = [=, reads = std::size_t{0}](const SimDisk::Call& call) mutable {
        if (call.action != Action::read) return Fault::none;
        ++reads;
        return reads > from && reads <= to ? Fault::error : Fault::none;
      };
      const auto recovered = core::disk::recover(*disk.attach({}).folder, 64_MiB);
      REQUIRE(recovered.code() == (recovered ? Code::ok : Code::file_io_error));
      REQUIRE(recovered->damaged_cells == 0);
      refusals += recovered ? 0 : 1;
    }
  }
  CHECK(refusals > 0);
  disk.faults = nullptr;
  CHECK(serves(Life(disk).cache, keys));
}

TEST_CASE("a cache that is opened late matches only what the disk still has") {
  SimDisk disk;
  put_on_disk(disk, chain(1, 10), spec_of(8_KiB));
  Life life(disk, {.disk_bytes = 1_MiB});
  REQUIRE(put(life.cache, chain(2, 200)).ok());
  REQUIRE(life.flush());
  const Cache late = life.world.open(spec_of(8_KiB));
  life.world.run_until_idle();
  CHECK(matching(late, chain(1, 10)) == 0);
  CHECK(put(late, chain(1, 10))->count(Code::ok) == 10);
}

/// Leaves chain 1 in the oldest file of a disk that is nearly full, and in the newest too.
void write_twice(Life& life) {
  put_chains(life, 1, 50);
  REQUIRE(life.flush());
  REQUIRE(serves(life.cache, chain(1, 4)));
  for (std::uint64_t number = 50; life.disk().parts_rewritten < 4; ++number) {
    REQUIRE(number < 70);
    put_chains(life, number, number + 1);
  }
  REQUIRE(matching(life.cache, chain(2, 4)) == 4);
}

TEST_CASE("a flushed block that is being written again survives the loss of the new copy") {
  SimDisk disk;
  {
    Life life(disk, {.disk_bytes = 4_MiB});
    write_twice(life);
    disk.lose_power();
  }
  Life life(disk, {.disk_bytes = 4_MiB});
  CHECK(serves(life.cache, chain(1, 4)));
  for (std::uint64_t number = 2; number < 50; ++number) CHECK(serves(life.cache, chain(number, 4)));
}

TEST_CASE("a removal erases both copies of a block") {
  SimDisk disk;
  const bool restarts_first = GENERATE(false, true);
  {
    Life life(disk, {.disk_bytes = 4_MiB});
    write_twice(life);
    if (!restarts_first) REQUIRE(life.cache.remove(chain(1, 4)).wait().ok());
  }
  if (restarts_first) REQUIRE(Life(disk).cache.remove(chain(1, 4)).wait().ok());
  CHECK(matching(Life(disk).cache, chain(1, 4)) == 0);
}

TEST_CASE("a removal succeeds only if the disk has really taken it") {
  const Fault fault = GENERATE(Fault::error, Fault::lost, Fault::flipped);
  SimDisk disk;
  const auto keys = chain(1, 4);
  put_on_disk(disk, keys);
  // Without another block in their region, its index would be deleted instead of written.
  put_on_disk(disk, chain(2, 1));
  {
    Life life(disk);
    break_all(disk, Action::write, ".index", fault);
    const Result<Report> removed = life.cache.remove(keys).wait();
    CHECK(removed.code() == Code::file_io_error);
    CHECK(matching(life.cache, keys) == 0);
    disk.faults = nullptr;
    CHECK(life.cache.remove(keys).wait().ok());
    disk.lose_power();
  }
  CHECK(matching(Life(disk).cache, keys) == 0);
}

TEST_CASE("a record that could not be read at start does not come back after its removal") {
  SimDisk disk;
  const auto keys = chain(1, 4);
  // With the two cells of the spec's text, these fill the first page of the index.
  put_on_disk(disk, chain(2, 30));
  put_on_disk(disk, keys);
  put_on_disk(disk, chain(3, 64));
  disk.faults = [](const SimDisk::Call& call) {
    const bool covers = call.offset <= 4_KiB && call.offset + call.size_bytes > 4_KiB;
    return call.is(Action::read, ".index") && covers ? Fault::error : Fault::none;
  };
  {
    Life life(disk);
    disk.faults = nullptr;
    CHECK(disk.warnings.size() == 1);
    CHECK(serves(life.cache, chain(2, 30)));
    REQUIRE(life.cache.remove(keys).wait()->count(Code::miss) == 4);
    disk.lose_power();
  }
  CHECK(matching(Life(disk).cache, keys) == 0);
}

}  // namespace
}  // namespace kvactor::test
