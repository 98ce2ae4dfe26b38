// A cluster outlives any number of caches, since it closes those that nobody uses.

#include "core/cluster/closing.hpp"

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

Cache open_revision(const Node& node, std::size_t number) {
  CacheSpec spec = spec_of(64);
  spec.revision = std::to_string(number);
  Result<Cache> cache = node.runtime.open(spec);
  REQUIRE(cache.ok());
  return *std::move(cache);
}

TEST_CASE("an engine and a keeper go through more revisions than there are numbers for caches") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.add({.is_keeper = true});
  const Node& engine = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 1);
  REQUIRE(put(engine.cache, keys).ok());
  REQUIRE(put(open_revision(engine, 0), keys).ok());
  for (std::size_t number = 1; number < 2 * core::max_caches + 50; ++number) {
    const Cache cache = open_revision(engine, number);
    REQUIRE(put(cache, keys, {}, number)->codes == Codes{Code::ok});
    REQUIRE(cache.reset().wait().ok());
  }
  // Neither the cache in use nor the one with blocks has given way to the empty ones.
  CHECK(serves(engine.cache, keys));
  CHECK(serves(open_revision(engine, 0), keys));
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a cache that was closed finds its blocks on disk again, apart from the removed ones") {
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.keeps_removed_keys = GENERATE(false, true);
  Node& keeper = cluster.add({.disk = &disk, .is_keeper = true});
  const Node& engine = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 2);
  constexpr std::size_t revisions = core::max_offered_caches + 20;
  for (std::size_t number = 0; number < revisions; ++number) {
    const Cache cache = open_revision(engine, number);
    if (number == 0) REQUIRE(cache.reset().wait().ok());
    REQUIRE(put(cache, keys, {}, number).ok());
    if (number > 1) continue;
    REQUIRE(cache.flush().wait().ok());
    REQUIRE(cache.remove(std::span(keys).last(1)).wait().ok());
  }
  CHECK(keeper.parts_in_pool() <= keys.size() * core::cluster::caches_kept);
  for (const std::size_t number : {0, 1}) {
    const Cache cache = open_revision(engine, number);
    CHECK(prefix(cache, keys) == 1);
    CHECK(serves(cache, std::span(keys).first(1), number));
  }
  CHECK(serves(open_revision(engine, 2), keys, 2));
  CHECK(cluster.leaks().empty());
}

TEST_CASE("with too many caches in use a save names that limit, and works once some are let go") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.add({.is_keeper = true});
  const Node& engine = cluster.add({.pool_bytes = 0});
  std::vector<Cache> held;
  while (held.size() < core::max_offered_caches) held.push_back(open_revision(engine, held.size()));
  CHECK_THAT(put(held.back(), chain(1, 1)).message(), says("at most 2048 caches"));
  const Cache refused = held.back();
  held.clear();
  CHECK(put(open_revision(engine, 5000), chain(1, 1)).ok());
  (void)put(refused, chain(1, 1));
  cluster.run_until_idle();
  CHECK(put(refused, chain(2, 1)).ok());
}

TEST_CASE("a node that had its limit of caches in use opens another after they are let go") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  const Node& node = cluster.add();
  std::vector<Cache> held;
  while (held.size() + 1 < core::max_caches) held.push_back(open_revision(node, held.size()));
  held.clear();
  // This call finds out that they are unused, and does not wait for them to close.
  CHECK_THAT(node.runtime.open(spec_of(128)).message(), says("caches"));
  cluster.run_until_idle();
  CHECK(put(open_revision(node, 5000), chain(1, 1)).ok());
}

TEST_CASE("a cache that closes during a deposit leaks nothing, and opens again") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& engine = cluster.add({.pool_bytes = 0});
  Node& keeper = cluster.add({.is_keeper = true});
  const auto keys = chain(1, 1);
  for (std::size_t number = 1; number < core::cluster::caches_kept; ++number) {
    open_revision(engine, number);
  }
  // The keeper is late in closing the oldest, which is in use again by then.
  keeper.frozen_actor = "cluster_worker";
  open_revision(engine, 5000);
  const Cache cache = open_revision(engine, 1);
  engine.frozen_actor = "lender";
  Blocks blocks(keys, block_bytes_of(cache), 0);
  const auto save = cache.save(keys, blocks);
  cluster.run_until_idle();
  REQUIRE(keeper.parts_in_pool() == 1);
  keeper.frozen_actor.clear();
  cluster.run_until_idle();
  engine.frozen_actor.clear();
  (void)save.wait();

  cluster.advance(peer_timeout);
  CHECK(put(cache, chain(2, 1)).ok());
  CHECK(cluster.leaks().empty());
}

}  // namespace
}  // namespace kvactor::test
