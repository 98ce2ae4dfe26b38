// A block that any node has saved is a hit for all.

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("every node finds and loads a block as soon as its save has returned") {
  const Spread spread = GENERATE(Spread::one_host, Spread::many_hosts);
  const std::uint64_t block_bytes = GENERATE(as<std::uint64_t>(), 100, 5000, 1200_KiB);
  SimCluster cluster(spec_of(block_bytes), spread);
  const std::array nodes{&cluster.add(), &cluster.add({.pool_bytes = 64_MiB}), &cluster.add()};
  for (std::size_t writer = 0; writer < nodes.size(); ++writer) {
    const auto keys = chain(writer, 3);
    REQUIRE(put(nodes[writer]->cache, keys)->count(Code::ok) == 3);
    for (const Node* reader : nodes) {
      CHECK(prefix(reader->cache, keys) == 3);
      CHECK(serves(reader->cache, keys));
      CHECK(put(reader->cache, keys)->count(Code::already_stored) == 3);
    }
  }
  for (const Node* node : nodes) {
    const Statistics seen = node->statistics();
    CHECK(seen.hits.memory == 3);
    CHECK(seen.hits.peer == 6);
    CHECK(seen.cluster.nodes == 3);
    CHECK(seen.cluster.is_leader == (node == nodes[0]));
    CHECK(seen.cluster.mapped_bytes == (spread == Spread::one_host ? 6 * block_bytes : 0));
    CHECK(seen.cluster.received_bytes == (spread == Spread::one_host ? 0 : 6 * block_bytes));
  }
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a chain that several nodes hold, with a gap, is matched and loaded as on one") {
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  const std::array nodes{&cluster.add(), &cluster.add(), &cluster.add()};
  const auto keys = chain(1, 8);
  for (std::size_t block = 0; block < keys.size(); ++block) {
    if (block != 5) REQUIRE(put(nodes[block % 3]->cache, {&keys[block], 1}).ok());
  }
  const Cache& cache = nodes[1]->cache;
  CHECK(prefix(cache, keys) == 5);
  CHECK(cache.match(keys, Query::batch()).wait()->count(Code::ok) == 7);
  CHECK(cache.match(keys, Query::sliding_window(2)).wait()->blocks == 8);
  Blocks blocks(keys.size(), 4_KiB);
  const auto loaded = cache.load(keys, blocks).wait();
  CHECK(loaded->blocks == 5);
  CHECK(loaded->count(Code::miss) == 1);
  for (const std::size_t block : {0, 1, 2, 3, 4, 6, 7}) CHECK(blocks.holds(block, keys[block]));
}

TEST_CASE("a block whose parts are on different nodes is a hit once all are there") {
  SimCluster cluster(spec_of({{"tp0", 4_KiB}, {"tp1", 4_KiB}}),
                     GENERATE(Spread::one_host, Spread::many_hosts));
  const std::array nodes{&cluster.add(), &cluster.add(), &cluster.add()};
  const auto keys = chain(1, 4);
  Blocks first(keys, 4_KiB, 0);
  Blocks second(keys, 4_KiB, 1);
  REQUIRE(nodes[0]->cache.save(keys, first, {.parts = {"tp0"}}).wait().ok());
  CHECK(prefix(nodes[2]->cache, keys) == 0);
  REQUIRE(nodes[1]->cache.save(keys, second, {.parts = {"tp1"}}).wait().ok());
  for (const Node* reader : nodes) {
    Blocks whole(keys.size(), 8_KiB);
    REQUIRE(reader->cache.load(keys, whole).wait().ok());
    CHECK(std::ranges::equal(whole[3].first(4_KiB), first[3]));
    CHECK(std::ranges::equal(whole[3].last(4_KiB), second[3]));
  }
}

TEST_CASE("a block from another host gains a copy, and one from a neighbour does not") {
  const Spread spread = GENERATE(Spread::one_host, Spread::many_hosts);
  const bool prefetches = GENERATE(false, true);
  SimCluster cluster(spec_of(4_KiB), spread);
  const Node& other = cluster.add();
  Node& writer = cluster.add();
  Node& reader = cluster.add();
  const auto keys = chain(1, 4);
  REQUIRE(put(writer.cache, keys).ok());
  REQUIRE((prefetches ? reader.cache.prefetch(keys).wait().ok() : serves(reader.cache, keys)));
  const std::size_t copies = spread == Spread::many_hosts ? 4 : 0;
  CHECK(reader.parts_in_pool() == copies);
  writer.kill();
  cluster.run_until_idle();
  CHECK(prefix(other.cache, keys) == copies);
}

TEST_CASE("readers spread over the holders") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const std::array holders{&cluster.add(), &cluster.add(), &cluster.add()};
  const Node& reader = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 1);
  REQUIRE(put(holders[0]->cache, keys).ok());
  for (const Node* holder : holders) REQUIRE(serves(holder->cache, keys));
  cluster.run_until_idle();
  for (int read = 0; read < 90; ++read) REQUIRE(serves(reader.cache, keys));
  for (const Node* holder : holders) CHECK(holder->statistics().cluster.sent_bytes >= 15 * 4_KiB);
}

TEST_CASE("a load that is larger than either pool comes from a peer's disk") {
  SimDisk disk;
  SimCluster cluster(spec_of(100_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  const Node& reader = cluster.add({.pool_bytes = GENERATE(as<std::uint64_t>(), 0, 1_MiB)});
  const Node& holder = cluster.add({.pool_bytes = 2_MiB, .disk = &disk});
  const auto keys = chain(1, 100);
  for (const Key& key : keys) {
    REQUIRE(put(holder.cache, {&key, 1}).ok());
    REQUIRE(holder.cache.flush().wait().ok());
  }
  CHECK(serves(reader.cache, keys));
  CHECK(holder.statistics().disk.read_bytes >= 80 * 100_KiB);
  CHECK(cluster.leaks().empty());
}

TEST_CASE("what a holder evicts is a miss for the others") {
  SimCluster cluster(spec_of(64_KiB), Spread::one_host);
  // With a pool, it would adopt what the holder evicts.
  const Node& reader = cluster.add({.pool_bytes = 0});
  const Node& holder = cluster.add({.pool_bytes = 1_MiB});
  for (std::uint64_t number = 0; number < 40; ++number) {
    REQUIRE(put(holder.cache, chain(number, 2)).ok());
  }
  std::size_t found = 0;
  for (std::uint64_t number = 0; number < 40; ++number) {
    const std::size_t blocks = prefix(reader.cache, chain(number, 2));
    CHECK(serves(reader.cache, chain(number, blocks)));
    found += blocks;
  }
  CHECK(found == 15);
}

TEST_CASE("the first writer in the cluster wins") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  const Node& first = cluster.add();
  const Node& second = cluster.add();
  const auto keys = chain(1, 2);
  {
    const auto session = first.cache.begin_write(keys, 10s).wait();
    CHECK(second.cache.inspect(keys).wait()->state(1) == PartState::being_written);
    CHECK(put(second.cache, keys)->count(Code::being_written) == 2);
  }
  cluster.run_until_idle();
  CHECK(put(second.cache, keys)->count(Code::ok) == 2);
}

TEST_CASE("a neighbour's layers are announced before its load ends") {
  SimCluster cluster(spec_of(1_MiB, 4), Spread::one_host);
  const Node& holder = cluster.add({.pool_bytes = 64_MiB});
  const Node& reader = cluster.add();
  const auto keys = chain(1, 4);
  REQUIRE(put(holder.cache, keys).ok());
  Blocks blocks(keys.size(), 1_MiB);
  auto load = reader.cache.load(keys, blocks);
  REQUIRE(load.wait_layer(0).ok());
  CHECK(!load.ready());
  CHECK(same_bytes(blocks[3].first(256_KiB), Blocks(keys, 1_MiB)[3].first(256_KiB)));
  CHECK(load.wait().ok());
}

TEST_CASE("a node is told why it cannot join") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& leader = cluster.add();
  const Status stranger = cluster.add({.cluster = "other"}).status;
  CHECK(stranger.code() == Code::incompatible);
  CHECK_THAT(stranger.message(), says("cluster.name") && says("other"));

  leader.is_frozen = true;
  const Status alone = cluster.add().status;
  CHECK(alone.code() == Code::unreachable);
  CHECK_THAT(alone.message(), says("node 1"));

  const Node& patient = cluster.add({.starts_without_leader = true});
  REQUIRE(put(patient.cache, chain(1, 2)).ok());
  leader.is_frozen = false;
  cluster.advance(1s);
  CHECK(serves(leader.cache, chain(1, 2)));
}

TEST_CASE("a node that is paused during its start has merely not reached a leader") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.add();
  Node& patient =
      cluster.add({.is_keeper = true, .starts_without_leader = true, .frozen_actor = "membership"});
  patient.frozen_actor.clear();
  REQUIRE(patient.status.ok());
  cluster.advance(peer_timeout);
  CHECK(patient.statistics().cluster.has_leader);
}

}  // namespace
}  // namespace kvactor::test
