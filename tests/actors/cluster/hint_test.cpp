// Hints reach the nodes that hold the blocks.

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/hint_listener.hpp"

namespace kvactor::test {
namespace {

std::uint64_t retained_parts(const Node& node) {
  return node.statistics().memory.retained_bytes / 4_KiB;
}

TEST_CASE("every policy that hears of a request hears its hint") {
  Hints first;
  Hints second;
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  cluster.add(
      {.is_keeper = true, .make_policy = [&] { return std::make_unique<HintListener>(first); }});
  Node& engine =
      cluster.add({.make_policy = [&] { return std::make_unique<HintListener>(second); }});
  const Node& writer = GENERATE(false, true) ? engine : cluster.add({.pool_bytes = 0});
  cluster.advance(1s);

  const auto save = [&](std::uint64_t number, const Options& options) {
    REQUIRE(put(writer.cache, chain(number, 2), options).ok());
    cluster.advance(100ms);
  };
  save(1, {.reuse = true});
  save(1, {.skip = Mask::first(2), .reuse = false});
  save(2, {});
  const WriteSession session = *writer.cache.begin_write(chain(3, 2), 1s, {.reuse = true}).wait();
  Blocks blocks(chain(3, 2), 4_KiB);
  REQUIRE(writer.cache.write(session, blocks).wait().ok());
  REQUIRE(writer.cache.finish_write(session).wait().ok());
  cluster.advance(100ms);
  CHECK(first == Hints{true, false, std::nullopt, true});
  CHECK(second == first);
}

TEST_CASE("a home evicts the chain of an unfinished request from its tail, and learns nothing") {
  Hints heard;
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  cluster.add({.is_keeper = true, .max_blocks = 16, .make_policy = [&] {
                 return std::make_unique<HintListener>(heard);
               }});
  const Node& writer = cluster.add({.pool_bytes = 0});
  cluster.advance(1s);
  REQUIRE(put(writer.cache, chain(1, 4), {.more_follows = true}).ok());
  REQUIRE(put(writer.cache, chain(1, 8), {.skip = Mask::first(4), .more_follows = true}).ok());
  cluster.advance(100ms);
  CHECK(heard.empty());
  REQUIRE(put(writer.cache, chain(2, 12)).ok());
  cluster.advance(100ms);
  CHECK(prefix(writer.cache, chain(1, 8)) == 4);
}

TEST_CASE("retentions that wait for a frozen holder leave most operations to other calls") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  cluster.add({.pool_bytes = 0});
  Node& holder = cluster.add();
  Node& caller = cluster.add({.queued_operations = 8});
  REQUIRE(put(holder.cache, chain(1, 1)).ok());
  holder.is_frozen = true;
  const auto retain = caller.cache.retain(chain(1, 1), 1min);
  const auto release = caller.cache.release(chain(1, 1));
  for (int i = 0; i < 8; ++i) {
    const auto refused = caller.cache.retain(chain(1, 1), 1min).wait();
    CHECK(refused.status().code() == Code::overloaded);
    CHECK_THAT(std::string(refused.message()), says("a quarter of limits.queued_operations"));
  }
  CHECK(put(caller.cache, chain(2, 1), {.when_full = WhenFull::refuse}).ok());
  holder.is_frozen = false;
  CHECK(retain.wait().ok());
  CHECK(release.wait().ok());
  CHECK(caller.cache.retain(chain(1, 1), 1min).wait().ok());
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a node without a pool retains what it has just saved, and another node releases it") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts),
                     GENERATE(1, 2, 3));
  const bool keeper_leads = GENERATE(false, true);
  if (!keeper_leads) cluster.add({.pool_bytes = 0});
  Node& keeper = cluster.add({.is_keeper = true, .max_blocks = 8});
  Node& writer = cluster.add({.pool_bytes = 0});
  Node& other = cluster.add({.pool_bytes = 0});
  cluster.advance(1s);
  auto churn = [&, number = std::uint64_t{100}]() mutable {
    for (int i = 0; i < 8; ++i) REQUIRE(put(writer.cache, chain(number++, 2)).ok());
  };

  REQUIRE(put(writer.cache, chain(1, 3)).ok());
  CHECK(writer.cache.retain(chain(1, 4), 1min, {.retainer = "a"}).wait()->codes ==
        Codes{Code::ok, Code::ok, Code::ok, Code::miss});
  REQUIRE(other.cache.retain(chain(1, 1), 5s, {.retainer = "b"}).wait()->blocks == 1);
  churn();
  CHECK(serves(other.cache, chain(1, 3)));
  CHECK(other.cache.release(chain(1, 3), {.retainer = "a"}).wait()->blocks == 3);
  churn();
  CHECK(prefix(other.cache, chain(1, 3)) == 1);
  cluster.advance(5s);
  CHECK(retained_parts(keeper) == 0);
  CHECK(cluster.leaks().empty());
}

TEST_CASE("each rank's pool retains its own part of a block") {
  SimCluster cluster(spec_of({{"tp0", 4_KiB}, {"tp1", 4_KiB}}),
                     GENERATE(Spread::one_host, Spread::many_hosts));
  Node& first = cluster.add();
  Node& second = cluster.add();
  const Node& caller = GENERATE(false, true) ? second : cluster.add({.pool_bytes = 0});
  Blocks halves(3, 4_KiB);
  REQUIRE(first.cache.save(chain(1, 3), halves, {.parts = {"tp0"}}).wait().ok());
  REQUIRE(second.cache.save(chain(1, 3), halves, {.parts = {"tp1"}}).wait().ok());
  CHECK(caller.cache.retain(chain(1, 3), 1min).wait()->blocks == 3);
  CHECK(retained_parts(first) == 3);
  CHECK(retained_parts(second) == 3);
  CHECK(caller.cache.release(chain(1, 3), {.parts = {"tp0"}}).wait()->blocks == 3);
  CHECK(retained_parts(first) == 0);
  CHECK(retained_parts(second) == 3);
}

TEST_CASE("retained parts neither move to another node nor are evicted as spare ones") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  Node& keeper = cluster.add({.is_keeper = true});
  Node& engine = cluster.add({.max_blocks = 16});
  cluster.advance(1s);
  const bool has_moved = GENERATE(false, true);
  for (std::uint64_t number = 1; number <= (has_moved ? 4 : 1); ++number) {
    REQUIRE(put(engine.cache, chain(number, 4)).ok());
  }
  cluster.advance(100ms);
  REQUIRE(engine.cache.retain(chain(1, 4), 1min).wait()->blocks == 4);
  for (std::uint64_t number = 10; number < 30; ++number) {
    REQUIRE(put(engine.cache, chain(number, 4)).ok());
    cluster.advance(10ms);
  }
  CHECK(retained_parts(engine) == 4);
  REQUIRE(engine.cache.retain(chain(1, 4), 1min).wait().ok());
  CHECK(retained_parts(keeper) == (has_moved ? 4 : 0));
}

TEST_CASE("a frozen holder or leader costs a retention only the blocks that it cannot reach") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  Node& leader = cluster.add({.pool_bytes = 0});
  Node& holder = cluster.add();
  Node& caller = cluster.add();
  REQUIRE(put(caller.cache, chain(1, 1)).ok());
  REQUIRE(put(holder.cache, chain(1, 2)).ok());
  Node& frozen = GENERATE(false, true) ? leader : holder;
  frozen.is_frozen = true;
  const auto retained = caller.cache.retain(chain(1, 2), 1min, {.timeout = 100ms}).wait();
  CHECK(retained.ok());
  CHECK(retained->codes == Codes{Code::ok, Code::miss});
  frozen.is_frozen = false;
  CHECK(cluster.leaks().empty());
}

}  // namespace
}  // namespace kvactor::test
