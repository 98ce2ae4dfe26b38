// Where `inspect` finds each part in a cluster.

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

std::vector<Tier> block_tiers_on(const Node& node, std::span<const Key> keys) {
  return node.cache.inspect(keys).wait()->block_tiers;
}

TEST_CASE("a node without a pool sees the tiers of its keeper") {
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.add({.disk = &disk, .is_keeper = true, .max_blocks = 4, .policy = "lru"});
  Node& near = cluster.add({.pool_bytes = 0, .runs_short_calls = GENERATE(false, true)});
  cluster.advance(1s);
  for (const auto& keys : {chain(1, 2), chain(2, 2)}) {
    REQUIRE(put(near.cache, keys).ok());
    REQUIRE(near.cache.flush().wait().ok());
  }
  // An inspection is not a use, so this chain is still the next to leave the pool.
  CHECK(block_tiers_on(near, chain(1, 3)) == std::vector{Tier::memory, Tier::memory, Tier::none});
  cluster.advance(1s);
  REQUIRE(put(near.cache, chain(3, 1)).ok());
  REQUIRE(near.cache.flush().wait().ok());
  CHECK(block_tiers_on(near, chain(1, 3)) == std::vector{Tier::memory, Tier::disk, Tier::none});
  CHECK(cluster.leaks().empty());
}

TEST_CASE("each part is in the nearest tier that has it, and a block in the farthest of those") {
  SimCluster cluster(spec_of({{"tp0", 64}, {"tp1", 64}}), Spread::many_hosts);
  const bool runs_short_calls = GENERATE(false, true);
  Node& far = cluster.add({.host = 200});
  Node& rank = cluster.add({.host = 100, .runs_short_calls = runs_short_calls});
  Node& scheduler =
      cluster.add({.pool_bytes = 0, .host = 100, .runs_short_calls = runs_short_calls});
  cluster.advance(1s);
  const auto keys = chain(1, 3);
  Blocks halves(3, 64);
  REQUIRE(rank.cache.save(keys, halves, {.parts = {"tp0"}}).wait().ok());
  REQUIRE(far.cache.save(keys, halves, {.skip = Mask::first(1), .parts = {"tp1"}}).wait().ok());
  REQUIRE(rank.cache.prefetch(keys, {.skip = Mask::first(2)}).wait().ok());

  for (const Node* node : {&rank, &scheduler}) {
    const Inspection found = *node->cache.inspect(keys).wait();
    CHECK(found.tiers == std::vector{Tier::memory, Tier::none, Tier::memory, Tier::peer,
                                     Tier::memory, Tier::memory});
    CHECK(found.block_tiers == std::vector{Tier::none, Tier::peer, Tier::memory});
  }
}

TEST_CASE("a neighbour's own index overrules a leader that has not heard of an eviction") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& scheduler = cluster.add({.pool_bytes = 0, .runs_short_calls = GENERATE(false, true)});
  Node& rank = cluster.add({.max_blocks = 2});
  cluster.advance(1s);
  REQUIRE(put(rank.cache, chain(1, 2)).ok());
  Blocks blocks(chain(2, 2), 4_KiB);
  rank.on_chunk = [&] {
    rank.on_chunk = nullptr;
    cluster.cut(rank, scheduler);
  };
  const auto save = rank.cache.save(chain(2, 2), blocks);
  cluster.run_until_idle();
  const Inspection found = *scheduler.cache.inspect(chain(1, 2)).wait();
  CHECK(found.states == std::vector(2, PartState::absent));
  CHECK(found.tiers == std::vector(2, Tier::none));
  cluster.heal(rank, scheduler);
  CHECK(save.wait().ok());
}

TEST_CASE("the blocks of a keeper that has died are in no tier") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  Node& keeper = cluster.add({.is_keeper = true});
  Node& engine = cluster.add({.pool_bytes = 0});
  cluster.advance(1s);
  REQUIRE(put(engine.cache, chain(1, 2)).ok());
  keeper.kill();
  CHECK(engine.cache.inspect(chain(1, 2)).wait()->tier(0) == Tier::none);
}

}  // namespace
}  // namespace kvactor::test
