#include "tests/actors/store/rig.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {

TEST_CASE("Small saves travel together, without a flush") {
  const auto bucket = std::make_shared<SimBucket>();
  Site site(bucket);
  for (std::uint64_t number = 1; number <= 20; ++number)
    REQUIRE(put(site.cache, chain(number, 2)).ok());
  site.world.advance(poll_time);
  CHECK(bucket->named(".blocks").size() == 1);
  CHECK(site.statistics().store.uploads_written == 40);
  CHECK(site.statistics().store.uploads_waiting == 0);
}

TEST_CASE("A shutdown uploads what is queued") {
  const auto bucket = std::make_shared<SimBucket>();
  REQUIRE(put(Site(bucket).cache, chain(1, 5)).ok());
  CHECK(serves(Site(bucket).cache, chain(1, 5)));
}

TEST_CASE("Blocks that left the pool before their upload come from the disk, or are reported") {
  const auto bucket = std::make_shared<SimBucket>();
  const bool has_disk = GENERATE(true, false);
  SimDisk disk;
  Site site(bucket, {.pool_bytes = 2_MiB, .disk = has_disk ? &disk : nullptr});
  bucket->is_down = true;
  site.world.advance(poll_time);
  for (std::uint64_t number = 1; number <= 20; ++number) {
    REQUIRE(put(site.cache, chain(number, 20)).ok());
    site.world.advance(100ms);
  }
  bucket->is_down = false;
  const Result<Flushed> flushed = site.cache.flush().wait();
  REQUIRE(flushed.ok());
  CHECK((flushed->dropped_parts == 0) == has_disk);

  Site fresh(bucket);
  std::ptrdiff_t hits = 0;
  for (std::uint64_t number = 1; number <= 20; ++number) {
    hits += std::ranges::count(load_codes(fresh.cache, chain(number, 20)), Code::ok);
  }
  CHECK(static_cast<std::uint64_t>(hits) + flushed->dropped_parts == 400);
  CHECK(site.world.leaks().empty());
}

TEST_CASE("A save of blocks that only a disk had brings them into the store") {
  const auto bucket = std::make_shared<SimBucket>();
  SimDisk disk;
  {
    World before({.disk = &disk});
    const Cache cache = before.open(spec_of(stored_block_bytes));
    REQUIRE((put(cache, chain(1, 6)).ok() && cache.flush().wait().ok()));
  }
  Site(bucket, {.disk = &disk}).store(chain(1, 6));
  CHECK(serves(Site(bucket).cache, chain(1, 6)));
}

TEST_CASE("The store stays within its size, loses its oldest blocks, and keeps foreign objects") {
  const auto bucket = std::make_shared<SimBucket>();
  const std::vector<std::string> foreign{"kvactor-2/blocks/notes.blocks", "kvactor-2/removals/1"};
  for (const std::string& name : foreign) bucket->objects[name] = {};
  Site site(bucket, {.store_bytes = 4_MiB});
  std::uint64_t most_bytes = 0;
  bucket->on_call = [&](Call, const std::string&) {
    most_bytes = std::max(most_bytes, bucket->size_bytes());
    return Fault::none;
  };
  for (std::uint64_t number = 1; number <= 30; ++number) site.store(chain(number, 20));
  bucket->on_call = nullptr;
  CHECK(most_bytes <= 4_MiB);
  CHECK(bucket->size_bytes() > 3_MiB);
  for (const std::string& name : foreign) CHECK(bucket->objects.contains(name));

  Site fresh(bucket);
  CHECK(prefix(fresh.cache, chain(1, 20)) == 0);
  CHECK(serves(fresh.cache, chain(30, 20)));
  // It was given no size, and keeps to that of the other.
  for (std::uint64_t number = 31; number <= 60; ++number) fresh.store(chain(number, 20));
  CHECK(bucket->size_bytes() <= 4_MiB);
}

TEST_CASE("A store that is too small for a part is refused by name") {
  World world({.bucket = std::make_shared<SimBucket>(), .store_bytes = 1_MiB});
  const Result<Cache> cache = world.runtime().open(spec_of(1_MiB));
  CHECK(cache.code() == Code::no_space);
  CHECK(cache.message().find("store.size") != std::string::npos);
}

TEST_CASE("A part that is saved again after its removal counts when its upload is dropped") {
  const auto bucket = std::make_shared<SimBucket>();
  Site site(bucket, {.max_blocks = 4});
  REQUIRE(site.cache.remove(chain(1, 4)).wait().ok());
  bucket->is_down = true;
  site.world.advance(poll_time);
  REQUIRE((put(site.cache, chain(1, 4)).ok() && put(site.cache, chain(2, 4)).ok()));
  bucket->is_down = false;
  CHECK(site.cache.flush().wait()->dropped_parts == 4);
}

TEST_CASE("A disk that hangs does not hold up the uploads of what the pool has") {
  const auto bucket = std::make_shared<SimBucket>();
  SimDisk disk;
  Site site(bucket, {.pool_bytes = 2_MiB, .disk = &disk});
  bucket->is_down = true;
  site.world.advance(poll_time);
  for (std::uint64_t number = 1; number <= 8; ++number) {
    REQUIRE(put(site.cache, chain(number, 20)).ok());
    site.world.advance(100ms);
  }
  disk.is_frozen = true;
  bucket->is_down = false;
  site.world.advance(60s);
  CHECK(site.statistics().store.uploads_waiting == 0);
  CHECK(serves(Site(bucket).cache, chain(8, 20)));
}

}  // namespace kvactor::test
