// Hints on one node: `Options::reuse`, `retain` and `release`.

#include <string>

#include "core/eviction/retention.hpp"
#include "core/model/limits.hpp"
#include "core/model/selection.hpp"
#include "core/pool/geometry.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/counting_lru.hpp"
#include "tests/support/hint_listener.hpp"
#include "tests/support/sim_disk.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

/// A pool with room for 16 blocks of 4 KiB, under each policy and each kind of limit.
struct SmallPool {
  static WorldOptions options() {
    const bool by_count = GENERATE(false, true);
    WorldOptions chosen = by_count ? WorldOptions{.max_blocks = 16}
                                   : WorldOptions{.pool_bytes = core::pool_bytes_for(16, 4_KiB)};
    chosen.policy = core::make_policy(GENERATE(from_range(core::policy_names)));
    return chosen;
  }

  /// Saves enough new blocks to evict all that are not retained.
  void churn() {
    for (int i = 0; i < 12; ++i) REQUIRE(put(cache, chain(next_chain++, 4)).ok());
  }
  /// The length of the stored prefix. Finding it is not a use.
  [[nodiscard]] std::size_t kept(std::span<const Key> keys) const {
    const std::vector<Tier> tiers = cache.inspect(keys).wait()->block_tiers;
    return static_cast<std::size_t>(std::ranges::find(tiers, Tier::none) - tiers.begin());
  }
  std::uint64_t retained_blocks() {
    return world.runtime().statistics().memory.retained_bytes / 4_KiB;
  }

  World world{options()};
  Cache cache = world.open(spec_of(4_KiB));
  std::uint64_t next_chain = 1000;
};

TEST_CASE("the policy hears the hint of a save and of a write session") {
  Hints heard;
  World world({.policy = std::make_unique<HintListener>(heard)});
  const Cache cache = world.open(spec_of(64));
  REQUIRE(put(cache, chain(1, 2), {.reuse = true}).ok());
  REQUIRE(put(cache, chain(1, 2), {.skip = Mask::first(2), .reuse = false}).ok());
  REQUIRE(put(cache, chain(2, 2)).ok());
  const WriteSession session = *cache.begin_write(chain(3, 2), 1s, {.reuse = false}).wait();
  Blocks blocks(chain(3, 2), 64);
  REQUIRE(cache.write(session, blocks).wait().ok());
  REQUIRE(cache.finish_write(session).wait().ok());
  world.run_until_idle();
  CHECK(heard == Hints{true, false, std::nullopt, false});
}

TEST_CASE("the policy hears once of a request that saves in steps") {
  Hints heard;
  std::size_t known_blocks = 0;
  World world({.policy = std::make_unique<HintListener>(heard, &known_blocks)});
  const Cache cache = world.open(spec_of(64));
  REQUIRE(put(cache, chain(1, 2), {.more_follows = true}).ok());
  REQUIRE(put(cache, chain(1, 4), {.skip = Mask::first(2), .more_follows = true}).ok());
  CHECK(cache.match(chain(1, 4)).wait()->blocks == 4);
  REQUIRE(put(cache, chain(1, 4), {.skip = Mask::first(4), .reuse = true, .hit_blocks = 1}).ok());
  world.run_until_idle();
  CHECK(heard == Hints{true});
  CHECK(known_blocks == 1);

  CHECK(cache.match(chain(1, 4), Options{.hit_blocks = 5}).wait().ok());
  CHECK(put(cache, chain(1, 4), {.hit_blocks = 5}).ok());
  world.run_until_idle();
  CHECK(known_blocks == 4);
}

TEST_CASE("a chain whose last step has not come is evicted from its tail") {
  SmallPool pool;
  REQUIRE(put(pool.cache, chain(1, 4), {.more_follows = true}).ok());
  REQUIRE(put(pool.cache, chain(1, 8), {.skip = Mask::first(4), .more_follows = true}).ok());
  for (std::uint64_t number = 2; number < 14; ++number) {
    REQUIRE(put(pool.cache, chain(number, 1)).ok());
  }
  CHECK(pool.kept(chain(1, 8)) == 4);
}

TEST_CASE("retained blocks outlast all others") {
  SmallPool pool;
  const Cache& cache = pool.cache;
  const auto keys = chain(1, 4);
  REQUIRE(put(cache, keys).ok());
  const auto retained = cache.retain(chain(1, 5), 60s, {.retainer = "chat"}).wait();
  REQUIRE(retained.ok());
  CHECK(retained->codes == Codes{ok, ok, ok, ok, miss});
  CHECK(retained->blocks == 4);
  pool.churn();
  REQUIRE(pool.kept(keys) == 4);
  CHECK(pool.retained_blocks() == 4);
  CHECK_THAT(*pool.world.runtime().metrics(), says("kvactor_retained_bytes"));

  SECTION("until their time is up, which a shorter retention does not bring forward") {
    REQUIRE(cache.retain(keys, 1s, {.retainer = "chat"}).wait().ok());
    pool.world.advance(59s);
    pool.churn();
    CHECK(serves(cache, keys));
    pool.world.advance(1s);
  }
  SECTION("until every retainer has released them") {
    REQUIRE(cache.retain(chain(1, 2), 60s, {.retainer = "other chat"}).wait().ok());
    REQUIRE(cache.release(keys).wait().ok());
    CHECK(pool.retained_blocks() == 4);
    CHECK(cache.release(keys, {.retainer = "chat"}).wait()->count(ok) == 4);
    CHECK(pool.kept(keys) == 4);
    pool.churn();
    CHECK(pool.kept(keys) == 2);
    REQUIRE(cache.release(keys, {.retainer = "other chat"}).wait().ok());
  }
  SECTION("unless they are removed, and a new save is not retained") {
    const bool resets = GENERATE(false, true);
    REQUIRE((resets ? cache.reset().wait().ok() : cache.remove(keys).wait().ok()));
    CHECK(pool.kept(keys) == 0);
    REQUIRE(put(cache, keys).ok());
    pool.world.run_until_idle();
  }
  CHECK(pool.retained_blocks() == 0);
  pool.churn();
  CHECK(pool.kept(keys) == 0);
  CHECK(pool.world.leaks().empty());
}

TEST_CASE("at most half of a pool is retained") {
  SmallPool pool;
  for (const std::uint64_t number : {1, 2}) {
    REQUIRE(put(pool.cache, chain(number, 6)).ok());
    REQUIRE(pool.cache.retain(chain(number, 6), number == 1 ? 1min : 1h).wait()->blocks == 6);
  }
  CHECK(pool.retained_blocks() == 8);
  pool.churn();
  CHECK(pool.kept(chain(1, 6)) == 6);
  CHECK(pool.kept(chain(2, 6)) == 2);
}

TEST_CASE("a save that needs the room of retained blocks takes it at once, from their tail") {
  SmallPool pool;
  REQUIRE(put(pool.cache, chain(1, 8)).ok());
  REQUIRE(pool.cache.retain(chain(1, 8), 1h).wait().ok());
  CHECK(put(pool.cache, chain(2, 13), {.when_full = WhenFull::refuse}).ok());
  CHECK(pool.world.elapsed() == Duration::zero());
  CHECK(pool.kept(chain(1, 8)) == 3);
  CHECK(pool.retained_blocks() == 3);
}

TEST_CASE("a save takes a shorter window before it evicts a retained block") {
  World world({.pool_bytes = core::pool_bytes_for(16, 4_KiB)});
  const Cache cache = world.open(spec_of(4_KiB));
  REQUIRE(put(cache, chain(1, 8)).ok());
  REQUIRE(cache.retain(chain(1, 8), 1h).wait().ok());
  const WriteSession session = *cache.begin_write(chain(2, 6), 1h).wait();
  Blocks written(chain(2, 6), 4_KiB);
  REQUIRE(cache.write(session, written).wait().ok());

  world.freeze("copy_stream");
  Blocks blocks(chain(3, 4), 4_KiB);
  const auto save = cache.save(chain(3, 4), blocks);
  world.run_until_idle();
  REQUIRE(cache.finish_write(session).wait().ok());
  world.thaw();
  CHECK(save.wait().ok());
  CHECK(serves(cache, chain(1, 8)));
}

TEST_CASE("a retention is for the blocks and parts that its call names") {
  World world({.pool_bytes = core::pool_bytes_for(16, 4_KiB)});
  const Cache cache = world.open(spec_of({{"tp0", 4_KiB}, {"tp1", 4_KiB}}));
  REQUIRE(put(cache, chain(1, 2)).ok());
  CHECK(cache.retain(chain(1, 2), 1s, {.skip = Mask::first(1), .parts = {"tp1"}}).wait()->codes ==
        Codes{skipped, ok});
  for (std::uint64_t number = 2; number < 12; ++number) REQUIRE(put(cache, chain(number, 2)).ok());
  CHECK(cache.inspect(chain(1, 2)).wait()->tiers ==
        std::vector{Tier::none, Tier::none, Tier::none, Tier::memory});
  CHECK(cache.retain(chain(1, 2), 1s).wait()->codes == Codes{miss, miss});
  CHECK(cache.retain({}, 1s).wait().ok());
}

TEST_CASE("max_blocks does not take a retained part along with the rest of its block") {
  World world({.max_blocks = 4});
  const Cache cache = world.open(spec_of({{"tp0", 64}, {"tp1", 64}}));
  REQUIRE(put(cache, chain(1, 2)).ok());
  REQUIRE(cache.retain(chain(1, 2), 1s, {.parts = {"tp1"}}).wait().ok());
  for (std::uint64_t number = 2; number < 8; ++number) REQUIRE(put(cache, chain(number, 2)).ok());
  CHECK(prefix(cache, chain(1, 2)) == 2);
  CHECK(put(cache, chain(8, 4)).ok());
}

TEST_CASE("max_blocks passes over the parts of a partly retained block only once") {
  std::size_t offers = 0;
  World world({.max_blocks = 200, .policy = std::make_unique<CountingLru>(offers)});
  const Cache cache = world.open(spec_of({{"tp0", 64}, {"tp1", 64}}));
  REQUIRE(put(cache, chain(1, 100)).ok());
  REQUIRE(put(cache, chain(2, 100)).ok());
  REQUIRE(cache.retain(chain(1, 100), 1s, {.parts = {"tp1"}}).wait().ok());
  for (std::uint64_t number = 3; number < 53; ++number) REQUIRE(put(cache, chain(number, 1)).ok());
  CHECK(offers == 200 + 50);

  world.advance(1s);
  REQUIRE(put(cache, chain(100, 60)).ok());
  CHECK(prefix(cache, chain(1, 100)) == 40);
  CHECK(prefix(cache, chain(2, 100)) == 50);
}

TEST_CASE("a save finds room behind more retained blocks than one search passes") {
  constexpr std::size_t half = core::Retention::set_asides_per_search + 1000;
  const bool by_count = GENERATE(false, true);
  World world(by_count ? WorldOptions{.max_blocks = 2 * half}
                       : WorldOptions{.pool_bytes = 2 * half * 64 + 256_KiB});
  const Cache cache = world.open(spec_of(64));
  REQUIRE(put(cache, chain(1, half)).ok());
  REQUIRE(cache.retain(chain(1, half), 1min).wait().ok());
  REQUIRE(put(cache, chain(2, half)).ok());
  REQUIRE(put(cache, chain(3, 8000), {.when_full = WhenFull::refuse}).ok());
  world.run_until_idle();
  CHECK(prefix(cache, chain(1, half)) == half);
  CHECK(prefix(cache, chain(3, 8000)) == 8000);
  CHECK(prefix(cache, chain(2, half)) < half);
  if (by_count) CHECK(prefix(cache, chain(2, half)) == half - 8000);
}

TEST_CASE("the batches of a retention leave skipped blocks out") {
  const auto shape = std::make_shared<const core::Shape>(*core::Shape::from(spec_of(64)));
  const auto keys = chain(1, 4 * core::batch_items);
  std::vector<bool> skip(keys.size(), true);
  for (std::size_t block = 1; block < keys.size(); block += 3) skip[block] = false;
  const core::Selection selection = *core::Selection::from(shape, keys, {.skip = skip});
  const auto last = selection.batch_before(keys.size());
  REQUIRE(last.size() == core::batch_items);
  const auto first = selection.batch_before(last.front().block);
  REQUIRE(first.size() + last.size() == selection.items());
  CHECK(first.back().block + 3 == last.front().block);
  CHECK(selection.batch_before(first.front().block).empty());
}

TEST_CASE("a retention that skips every block sends nothing") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const auto retain = cache.retain(chain(1, 2), 1s, {.skip = Mask::first(2)});
  CHECK(retain.ready());
  CHECK(retain.wait()->codes == Codes{skipped, skipped});
}

TEST_CASE("a chain of several batches keeps the retention of its head") {
  constexpr std::size_t half = core::batch_items + 100;
  World world({.max_blocks = 2 * half});
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, 2 * half);
  REQUIRE(put(cache, keys).ok());
  const auto retain = cache.retain(keys, 1min, {.timeout = 1min});
  while (!retain.ready() && world.step()) world.skip(1ms);
  CHECK(retain.wait()->count(ok) == keys.size());
  for (const std::uint64_t number : {2, 3}) REQUIRE(put(cache, chain(number, half)).ok());
  CHECK(prefix(cache, keys) == half);
}

TEST_CASE("a block that only the disk has is not retained") {
  SimDisk disk;
  World world({.max_blocks = 4, .disk = &disk});
  const Cache cache = world.open(spec_of(4_KiB));
  for (const std::uint64_t number : {1, 2}) {
    REQUIRE(put(cache, chain(number, 4)).ok());
    REQUIRE(cache.flush().wait().ok());
  }
  CHECK(cache.retain(chain(1, 4), 1s).wait()->count(miss) == 4);
  CHECK(serves(cache, chain(1, 4)));
}

TEST_CASE("a retention that is too long, not positive or badly named is refused") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const auto refusal = [](const Operation<Report>& operation) {
    const auto result = operation.wait();
    CHECK(result->codes == Codes{invalid_argument});
    return std::string(result.message());
  };
  const Options long_name{.retainer = std::string(core::max_text_bytes + 1, 'x')};
  CHECK_THAT(refusal(cache.retain(chain(1, 1), 1h + 1ns)), says("at most one hour"));
  CHECK_THAT(refusal(cache.retain(chain(1, 1), 0s)), says("must be positive"));
  CHECK_THAT(refusal(cache.retain(chain(1, 1), 1s, long_name)), says("retainer"));
  CHECK_THAT(refusal(cache.release(chain(1, 1), long_name)), says("retainer"));
}

}  // namespace
}  // namespace kvactor::test
