// The pools of a cluster act as one: parts move to free room, and holders hear of uses.

#include <string>

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

/// The value of a metric for one direction.
std::size_t metric_of(const Node& node, const std::string& family, const std::string& direction) {
  const std::string text = *node.runtime.metrics();
  const std::size_t label =
      text.find("direction=\"" + direction + "\"", text.find("kvactor_" + family + "{"));
  return std::stoul(text.substr(text.find(' ', label)));
}

std::size_t moved_parts(const Node& node, const std::string& direction) {
  return metric_of(node, "moved_parts_total", direction);
}

/// Saves chains of four blocks, each as soon as the last has returned.
void save_chains(const Node& node, std::uint64_t first, std::uint64_t count) {
  for (std::uint64_t number = first; number < first + count; ++number) {
    REQUIRE(put(node.cache, chain(number, 4)).ok());
  }
}

/// How many blocks of those chains match and load.
std::size_t blocks_served(const Node& node, std::uint64_t first, std::uint64_t count) {
  std::size_t blocks = 0;
  for (std::uint64_t number = first; number < first + count; ++number) {
    const auto keys = chain(number, prefix(node.cache, chain(number, 4)));
    if (!keys.empty() && serves(node.cache, keys)) blocks += keys.size();
  }
  return blocks;
}

TEST_CASE("what an engine with a small pool evicts still hits, beside an idle keeper") {
  const Spread spread = GENERATE(Spread::one_host, Spread::many_hosts);
  const CacheSpec spec = GENERATE(spec_of(4_KiB), spec_of({{"tp0", 100}, {"tp1", 5000}}));
  const auto max_blocks = GENERATE(std::optional<std::uint64_t>(), 64U);
  SimCluster cluster(spec, spread);
  Node& keeper = cluster.add({.is_keeper = true});
  Node& engine =
      cluster.add({.pool_bytes = max_blocks ? 4_MiB : 512_KiB, .max_blocks = max_blocks});
  cluster.advance(1s);

  save_chains(engine, 0, 120);
  cluster.run_until_idle();
  const std::size_t parts = spec.parts.size();
  const std::size_t kept = engine.parts_in_pool() / parts;
  REQUIRE(kept <= 128);
  CHECK(moved_parts(engine, "out") == keeper.parts_in_pool());
  CHECK(moved_parts(keeper, "in") == keeper.parts_in_pool());
  CHECK(keeper.statistics().hits.peer == 0);
  CHECK(metric_of(keeper, "copied_bytes_total", "load") == 0);
  CHECK(blocks_served(engine, 0, 120) >= kept + (480 - kept) * 9 / 10);
  CHECK(cluster.leaks().empty());
}

TEST_CASE("parts move to the next node when one is full, and none is evicted for them") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  Node& engine = cluster.add({.max_blocks = 32});
  Node& keeper = cluster.add({.is_keeper = true, .max_blocks = 40});
  Node& other = cluster.add({.max_blocks = 64});
  save_chains(other, 1000, 4);
  cluster.advance(1s);

  const auto save_slowly = [&](std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t number = first; number < first + count; ++number) {
      save_chains(engine, number, 1);
      cluster.advance(10ms);
    }
  };
  save_slowly(0, 12);
  CHECK(other.parts_in_pool() == 16);
  save_slowly(12, 48);
  CHECK(keeper.parts_in_pool() == 40);
  CHECK(moved_parts(keeper, "in") == 40);
  CHECK(moved_parts(keeper, "out") == 0);
  CHECK(other.parts_in_pool() == 56);
  CHECK(blocks_served(other, 1000, 4) == 16);

  // With every pool full, an idle cluster sends what it would send with empty ones.
  cluster.advance(4 * peer_timeout);
  const auto idle_bytes = [&] {
    const std::uint64_t before = keeper.link_bytes;
    cluster.advance(10 * peer_timeout);
    return keeper.link_bytes - before;
  };
  const std::uint64_t when_full = idle_bytes();
  REQUIRE(engine.cache.reset().wait().ok());
  cluster.advance(4 * peer_timeout);
  CHECK(when_full <= idle_bytes() * 11 / 10);
  CHECK(cluster.leaks().empty());
}

TEST_CASE("no save waits for an adopter that is frozen, and moves go on when it wakes") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  Node& engine = cluster.add({.max_blocks = 32});
  Node& keeper = cluster.add({.is_keeper = true});
  cluster.advance(1s);

  keeper.frozen_actor = GENERATE("adopter", "copy_stream");
  const Duration before = cluster.elapsed();
  save_chains(engine, 0, 40);
  CHECK(cluster.elapsed() == before);

  cluster.advance(4 * peer_timeout);
  keeper.frozen_actor.clear();
  cluster.advance(4 * peer_timeout);
  save_chains(engine, 100, 40);
  CHECK(blocks_served(engine, 100, 40) >= 140);
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a block that is removed or reset at any step of its move stays away") {
  const Spread spread = GENERATE(Spread::one_host, Spread::many_hosts);
  const bool resets = GENERATE(false, true);
  bool has_moved = false;
  for (std::size_t steps = 0; !has_moved; steps += 3) {
    SimCluster cluster(spec_of(4_KiB), spread, steps + 1);
    Node& remover = cluster.add({.pool_bytes = 0});
    Node& keeper = cluster.add({.is_keeper = true});
    Node& engine = cluster.add({.max_blocks = 8});
    cluster.advance(1s);
    keeper.frozen_actor = "adopter";
    save_chains(engine, 0, 2);
    cluster.run_until_idle();
    keeper.frozen_actor.clear();
    for (std::size_t step = 0; step < steps && !has_moved; ++step) has_moved = !cluster.step();
    if (has_moved) CHECK(moved_parts(keeper, "in") == 4);

    REQUIRE((resets ? remover.cache.reset().wait().ok()
                    : remover.cache.remove(chain(0, 4)).wait().ok()));
    cluster.advance(peer_timeout);
    CHECK(engine.cache.match(chain(0, 4), Query::batch()).wait()->count(Code::ok) == 0);
    CHECK(keeper.parts_in_pool() == 0);
  }
}

TEST_CASE("a node shuts down at once in the middle of a move") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  cluster.add({.pool_bytes = 0});
  Node& engine = cluster.add({.max_blocks = 8, .runs_short_calls = false});
  Node& keeper = cluster.add({.is_keeper = true, .runs_short_calls = false});
  cluster.advance(1s);
  engine.frozen_actor = "lender";
  save_chains(engine, 0, 2);
  cluster.run_until_idle();
  REQUIRE(keeper.parts_in_pool() != 0);

  const Duration before = cluster.elapsed();
  keeper.runtime.shutdown();
  CHECK(cluster.elapsed() - before < peer_timeout / 4);
  engine.frozen_actor.clear();
  CHECK(blocks_served(engine, 0, 2) == 8);
}

TEST_CASE("a node with a disk moves nothing, since it keeps what its pool evicts") {
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& keeper = cluster.add({.is_keeper = true});
  Node& engine = cluster.add({.disk = &disk, .max_blocks = 32});
  cluster.advance(1s);
  save_chains(engine, 0, 20);
  cluster.advance(1s);
  CHECK(keeper.parts_in_pool() == 0);
}

TEST_CASE("a holder hears of another node's request, so that its blocks of the chain stay") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  const NodeOptions small{.max_blocks = 8, .policy = "lru"};
  Node& holder = cluster.add(small);
  // It adopts nothing, so that what the holder evicts is lost.
  Node& other = cluster.add(small);
  other.frozen_actor = "adopter";
  cluster.advance(1s);
  save_chains(holder, 0, 2);

  SECTION("its save") {
    REQUIRE(put(other.cache, chain(0, 6))->count(Code::ok) == 2);
  }
  SECTION("its match") {
    REQUIRE(prefix(other.cache, chain(0, 6)) == 4);
  }
  cluster.advance(20ms);
  save_chains(holder, 2, 1);
  CHECK(prefix(holder.cache, chain(0, 4)) == 4);
  CHECK(prefix(holder.cache, chain(1, 4)) == 0);
  other.frozen_actor.clear();
}

TEST_CASE("a copy from another host is evicted before the blocks that only this node has") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& holder = cluster.add();
  Node& reader = cluster.add({.max_blocks = 8});
  holder.frozen_actor = "adopter";
  cluster.advance(1s);
  save_chains(holder, 0, 1);
  save_chains(reader, 1, 1);
  REQUIRE(blocks_served(reader, 0, 1) == 4);
  save_chains(reader, 0, 1);
  cluster.run_until_idle();
  REQUIRE(reader.parts_in_pool() == 8);

  save_chains(reader, 2, 1);
  CHECK(blocks_served(holder, 0, 3) == 12);
  holder.frozen_actor.clear();
}

}  // namespace
}  // namespace kvactor::test
