// Matches and small loads that read a neighbour's index, and when they must not.

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a node without a pool matches and loads at its keeper while that is frozen") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& keeper = cluster.add({.is_keeper = true});
  Node& engine = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 8);
  REQUIRE(put(engine.cache, std::span(keys).first(4)).ok());
  keeper.is_frozen = true;

  const Operation<Report> match = engine.cache.match(keys);
  REQUIRE(match.ready());
  CHECK(match.wait()->blocks == 4);
  Blocks blocks(4, 4_KiB);
  const Load load = engine.cache.load(std::span(keys).first(4), blocks);
  REQUIRE(load.ready());
  CHECK(blocks.holds(std::span(keys).first(4)));
  CHECK(engine.statistics().hits.peer == 4);
}

TEST_CASE("a miss is not final while the cluster has a pool that this node has not mapped") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.add({.is_keeper = true});
  Node& reader = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 2);
  REQUIRE(reader.cache.match(keys).ready());

  const bool is_far = GENERATE(false, true);
  // It hears of the new node only later.
  if (!is_far) reader.frozen_actor = "membership";
  Node& writer = cluster.add({.host = is_far ? 2 : 1});
  REQUIRE(put(writer.cache, keys).ok());
  CHECK(prefix(reader.cache, keys) == 2);
}

TEST_CASE("a node does not read a neighbour that has missed a removal or a reset") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  const bool keeper_leads = GENERATE(false, true);
  if (!keeper_leads) cluster.add({.pool_bytes = 0});
  Node& keeper = cluster.add({.is_keeper = true});
  Node& engine = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 2);
  REQUIRE(put(engine.cache, keys).ok());
  REQUIRE(serves(engine.cache, keys));

  keeper.is_frozen = true;
  const Options hasty{.timeout = 100ms};
  const bool resets = GENERATE(false, true);
  const Code code = resets ? engine.cache.reset(hasty).wait().code()
                           : engine.cache.remove(keys, hasty).wait().code();
  REQUIRE(code == Code::incomplete);
  Blocks blocks(2, 4_KiB);
  CHECK_FALSE(engine.cache.load(keys, blocks, hasty).wait().ok());
  CHECK(all_are(blocks.all(), untouched));
}

TEST_CASE("a node that wakes after it was given up does not read a neighbour that slept too") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& leader = cluster.add({.pool_bytes = 0});
  Node& keeper = cluster.add({.is_keeper = true});
  Node& engine = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 2);
  REQUIRE(put(engine.cache, keys).ok());
  REQUIRE(serves(engine.cache, keys));

  keeper.is_frozen = engine.is_frozen = true;
  cluster.advance(40 * peer_timeout);
  REQUIRE(leader.cache.remove(keys).wait().ok());
  keeper.is_frozen = engine.is_frozen = false;
  CHECK_FALSE(serves(engine.cache, keys));
}

TEST_CASE("a leader that was replaced while it was frozen does not read its neighbours") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.replaces_frozen_leader = true;
  Node& former = cluster.add({.pool_bytes = 0});
  Node& holder = cluster.add();
  const Node& next = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 2);
  REQUIRE(put(holder.cache, keys).ok());
  REQUIRE(serves(former.cache, keys));

  former.is_frozen = holder.is_frozen = true;
  cluster.advance(40 * peer_timeout);
  REQUIRE(next.cache.remove(keys).wait().ok());
  former.is_frozen = false;
  CHECK_FALSE(serves(former.cache, keys));
}

TEST_CASE("a node does not read a dead keeper's pool, even before it has heard of that death") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& keeper = cluster.add({.is_keeper = true});
  Node& engine = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 2);
  REQUIRE(put(engine.cache, keys).ok());
  keeper.kill();
  CHECK_FALSE(serves(engine.cache, keys));
}

TEST_CASE("a keeper hears of what its neighbours have read, and evicts other blocks first") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.add({.is_keeper = true, .max_blocks = 4, .policy = "lru"});
  Node& writer = cluster.add({.pool_bytes = 0});
  Node& reader = cluster.add({.pool_bytes = 0});
  for (std::uint64_t number = 1; number <= 4; ++number)
    REQUIRE(put(writer.cache, chain(number, 1)).ok());
  cluster.run_until_idle();

  CHECK(prefix(reader.cache, chain(1, 1)) == 1);
  CHECK(serves(reader.cache, chain(2, 1)));
  cluster.advance(20ms);
  REQUIRE(put(writer.cache, chain(5, 2)).ok());
  for (std::uint64_t number = 1; number <= 4; ++number) {
    CHECK(prefix(reader.cache, chain(number, 1)) == (number <= 2 ? 1 : 0));
  }
}

TEST_CASE("a large load into CPU memory needs nothing from its keeper") {
  SimCluster cluster(spec_of(896_KiB), Spread::one_host);
  Node& keeper = cluster.add({.pool_bytes = 128_MiB, .is_keeper = true});
  Node& engine = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 4);
  REQUIRE(put(engine.cache, keys).ok());
  keeper.is_frozen = true;
  CHECK(serves(engine.cache, keys));
  CHECK(engine.statistics().hits.peer == keys.size());
}

TEST_CASE("a load that borrows from a keeper needs no answer after its loan") {
  SimCluster cluster(spec_of(256_KiB), Spread::one_host);
  Node& keeper = cluster.add({.is_keeper = true});
  Node& engine = cluster.add({.pool_bytes = 0, .runs_short_calls = false});
  const auto keys = chain(1, 4);
  REQUIRE(put(engine.cache, keys).ok());
  engine.on_chunk = [&] { keeper.is_frozen = true; };
  const Duration before = cluster.elapsed();
  CHECK(serves(engine.cache, keys));
  CHECK(cluster.elapsed() == before);
  keeper.is_frozen = false;
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a block that is replaced after a layer of it was announced fails, and no other does") {
  SimCluster cluster(spec_of(2_MiB, 4), Spread::one_host);
  cluster.add({.pool_bytes = 64_MiB, .is_keeper = true});
  Node& reader = cluster.add({.pool_bytes = 0, .lanes = 1});
  const Node& writer = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 2);
  REQUIRE(put(writer.cache, keys).ok());
  Blocks blocks(keys.size(), 2_MiB);
  const Load load = reader.cache.load(keys, blocks, {.timeout = 1h});
  cluster.run_until([&] { return load.wait_layer_for(0, 0s).has_value(); });
  reader.frozen_actor = "copy_stream";
  REQUIRE(writer.cache.remove({&keys[1], 1}).wait().ok());
  REQUIRE(put(writer.cache, keys, {}, 2).ok());

  reader.frozen_actor.clear();
  CHECK_FALSE(load.wait_layer(2).ok());
  CHECK(load.wait()->codes == Codes{Code::ok, Code::miss});
  CHECK(blocks.holds(0, keys[0]));
}

TEST_CASE("blocks that are evicted to disk while they are copied without a loan still load") {
  SimDisk disk;
  SimCluster cluster(spec_of(64_KiB), Spread::one_host);
  cluster.add({.pool_bytes = 1_MiB, .disk = &disk, .is_keeper = true, .policy = "lru"});
  Node& reader = cluster.add({.pool_bytes = 0});
  const Node& writer = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 2);
  REQUIRE(put(writer.cache, keys).ok());
  reader.on_chunk = [&] {
    reader.on_chunk = nullptr;
    for (std::uint64_t number = 2; number < 40; ++number) {
      REQUIRE((put(writer.cache, chain(number, 1)).ok() && writer.cache.flush().wait().ok()));
    }
  };
  // Asking for a layer changes nothing, as long as none has been announced.
  Blocks blocks(keys.size(), 64_KiB);
  CHECK(reader.cache.load(keys, blocks).wait_layer(0).ok());
  CHECK(blocks.holds(keys));
  CHECK(reader.statistics().hits.peer_disk == 2);
  CHECK(cluster.leaks().empty());
}

}  // namespace
}  // namespace kvactor::test
