// Where `inspect` finds each part, on one node.

#include "core/model/limits.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("an inspection follows a block from the pool to the disk and back") {
  SimDisk disk;
  World world({.max_blocks = 4, .disk = &disk, .runs_short_calls = GENERATE(false, true)});
  const Cache cache = world.open(spec_of(4_KiB));
  const auto tiers = [&] { return cache.inspect(chain(1, 4)).wait()->tiers; };
  CHECK(tiers() == std::vector(4, Tier::none));
  REQUIRE(put(cache, chain(1, 4)).ok());
  REQUIRE(cache.flush().wait().ok());
  CHECK(tiers() == std::vector(4, Tier::memory));
  REQUIRE(put(cache, chain(2, 2)).ok());
  REQUIRE(cache.flush().wait().ok());
  CHECK(tiers() == std::vector{Tier::memory, Tier::memory, Tier::disk, Tier::disk});
  REQUIRE(serves(cache, chain(1, 4)));
  CHECK(tiers() == std::vector(4, Tier::memory));
  REQUIRE(cache.remove(chain(1, 4)).wait().ok());
  CHECK(tiers() == std::vector(4, Tier::none));
}

TEST_CASE("a block's tier counts only the parts that were asked about") {
  World world;
  const Cache cache = world.open(spec_of({{"a", 64}, {"b", 64}}, {{"both", {"a", "b"}}}));
  const auto keys = chain(1, 3);
  REQUIRE(put(cache, keys, {.groups = {"both", "a", "a"}}).ok());
  const WriteSession session = *cache.begin_write(keys, 1s).wait();

  const Inspection all = *cache.inspect(keys).wait();
  CHECK(all.block_tiers == std::vector{Tier::memory, Tier::none, Tier::none});
  CHECK(all.tier(1, 0) == Tier::memory);
  CHECK(all.state(1, 1) == PartState::being_written);
  CHECK(all.tier(1, 1) == Tier::none);
  CHECK(all.tier(3) == Tier::none);
  CHECK(all.tier(0, 2) == Tier::none);
  CHECK(cache.inspect(keys, {.groups = {"both", "a", "b"}}).wait()->block_tiers ==
        std::vector{Tier::memory, Tier::memory, Tier::none});
  CHECK(cache.inspect(keys, {.skip = Mask::first(1), .parts = {"a"}}).wait()->block_tiers ==
        std::vector{Tier::none, Tier::memory, Tier::memory});
}

TEST_CASE("an inspection of stored parts needs no actor, unless it has several batches") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, core::batch_items + 1);
  REQUIRE(put(cache, keys).ok());
  CHECK(cache.inspect(std::span(keys).first(core::batch_items)).ready());
  CHECK(cache.inspect(keys).wait()->block_tiers == std::vector(keys.size(), Tier::memory));
}

TEST_CASE("at every step of its eviction, a block is either in memory or absent") {
  World world({.max_blocks = 2, .runs_short_calls = false});
  const Cache cache = world.open(spec_of(64));
  REQUIRE(put(cache, chain(1, 2)).ok());
  Blocks blocks(chain(2, 2), 64);
  const auto save = cache.save(chain(2, 2), blocks);
  std::vector<Operation<Inspection>> inspections;
  while (!save.ready()) {
    inspections.push_back(cache.inspect(chain(1, 2)));
    for (int step = 0; step < 3; ++step) world.step();
  }
  for (const auto& each : inspections) {
    const Inspection found = *each.wait();
    CHECK(found.tier(0) == (found.state(0) == PartState::stored ? Tier::memory : Tier::none));
  }
  CHECK(cache.inspect(chain(1, 2)).wait()->tier(0) == Tier::none);
}

}  // namespace
}  // namespace kvactor::test
