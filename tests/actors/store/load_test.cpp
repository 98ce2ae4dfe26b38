#include "tests/actors/store/rig.hpp"

namespace kvactor::test {

TEST_CASE("A fresh runtime hits everything that another has flushed") {
  const auto bucket = std::make_shared<SimBucket>();
  const std::uint64_t block_bytes = GENERATE(100, 16_KiB, 200_KiB + 1, 3_MiB);
  const auto keys = chain(1, block_bytes > 1_MiB ? 3 : 40);
  Site(bucket, {.pool_bytes = 64_MiB}, spec_of(block_bytes)).store(keys);

  Site fresh(bucket, {.pool_bytes = 64_MiB}, spec_of(block_bytes));
  CHECK(prefix(fresh.cache, keys) == keys.size());
  CHECK(fresh.cache.inspect(keys).wait()->block_tiers == std::vector(keys.size(), Tier::store));
  CHECK(serves(fresh.cache, keys));
  CHECK(fresh.statistics().hits.store == keys.size());

  // The blocks stay in the pool, and are not uploaded again.
  CHECK(serves(fresh.cache, keys));
  CHECK(fresh.statistics().hits.memory == keys.size());
  CHECK(fresh.cache.flush().wait().ok());
  CHECK(fresh.statistics().store.uploads_written == 0);
  CHECK(fresh.world.leaks().empty());
}

TEST_CASE("A running node finds another's blocks after its next listing, and no other cache's") {
  const auto bucket = std::make_shared<SimBucket>();
  Site reader(bucket);
  CacheSpec other = spec_of(stored_block_bytes);
  other.model = "another";
  Site(bucket).store(chain(1, 4));
  Site(bucket, {}, other).store(chain(2, 4));
  reader.world.advance(poll_time);
  CHECK(serves(reader.cache, chain(1, 4)));
  CHECK(prefix(reader.cache, chain(2, 4)) == 0);
  CHECK(load_codes(reader.cache, chain(2, 4)) == Codes(4, Code::miss));
}

TEST_CASE("A prefix that was saved together takes at most one request for each 4 MiB") {
  const auto bucket = std::make_shared<SimBucket>();
  const CacheSpec spec = spec_of({{"tp0", 8_KiB, 1}, {"tp1", 8_KiB, 1}});
  const auto keys = chain(1, 48_MiB / 16_KiB);
  Site(bucket, {.pool_bytes = 128_MiB}, spec).store(keys);

  bucket->calls.clear();
  Site fresh(bucket, {.pool_bytes = 128_MiB}, spec);
  CHECK(serves(fresh.cache, keys));
  CHECK(bucket->calls[Call::read] <= 48 / 4);
}

TEST_CASE("A load from the store can be larger than the pool") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 600);
  Site(bucket).store(keys);
  const std::uint64_t seed = GENERATE(1, 2, 3);
  Site small = GENERATE(true, false) ? Site(bucket, {.pool_bytes = 2_MiB, .seed = seed})
                                     : Site(bucket, {.max_blocks = 50, .seed = seed});
  CHECK(serves(small.cache, keys));
  CHECK(small.world.leaks().empty());
}

TEST_CASE("Loads that want the same blocks share one read") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 20);
  Site(bucket).store(keys);
  Site fresh(bucket);
  bucket->calls.clear();
  Blocks one(keys.size(), stored_block_bytes);
  Blocks other(keys.size(), stored_block_bytes);
  fresh.world.freeze("store_io");
  const auto first = fresh.cache.load(keys, one);
  const auto second = fresh.cache.load(keys, other);
  fresh.world.run_until_idle();
  fresh.world.thaw();
  CHECK((first.wait().ok() && second.wait().ok() && one.holds(keys) && other.holds(keys)));
  CHECK(bucket->calls[Call::read] == 1);
}

TEST_CASE("A prefix may be partly in the pool and partly in the store, and be prefetched") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 12);
  Site(bucket).store(keys);
  Site fresh(bucket);
  REQUIRE(put(fresh.cache, std::span(keys).subspan(4, 4)).ok());
  CHECK(prefix(fresh.cache, chain(1, 20)) == 12);
  CHECK(fresh.cache.prefetch(keys).wait().ok());
  bucket->is_down = true;
  CHECK(serves(fresh.cache, keys));
}

TEST_CASE("A load of some parts reads only those") {
  const auto bucket = std::make_shared<SimBucket>();
  const CacheSpec spec = spec_of({{"tp0", 1_MiB, 1}, {"tp1", 1_MiB, 1}});
  const auto keys = chain(1, 3);
  Site(bucket, {.pool_bytes = 64_MiB}, spec).store(keys);
  Site fresh(bucket, {.pool_bytes = 64_MiB}, spec);
  Blocks second(keys.size(), 1_MiB);
  REQUIRE(fresh.cache.load(keys, second, {.parts = {"tp1"}}).wait().ok());
  Blocks whole(keys, 2_MiB);
  CHECK(same_bytes(second[2], whole[2].subspan(1_MiB)));
  CHECK(fresh.statistics().store.read_bytes == 3_MiB);
  CHECK(serves(fresh.cache, keys));
}

}  // namespace kvactor::test
