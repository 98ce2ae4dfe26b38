// `remove` and `reset` hold across leaders and absences, or say that they may not.

#include "core/model/limits.hpp"
#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

enum class Drop : std::uint8_t { remove, reset };

const auto doomed = chain(1, 3);
const auto spared = chain(2, 3);

Status drop(Drop how, const Node& node) {
  if (how == Drop::reset) return node.cache.reset().wait().status();
  return node.cache.remove(doomed).wait().status();
}

void check_dropped(Drop how, const Node& node) {
  CHECK(node.cache.match(doomed, Query::batch()).wait()->count(Code::ok) == 0);
  Blocks blocks(doomed.size(), 4_KiB);
  CHECK(node.cache.load(doomed, blocks).wait()->count(Code::ok) == 0);
  CHECK(prefix(node.cache, spared) == (how == Drop::remove ? spared.size() : 0));
}

void fill(const Node& node) {
  REQUIRE(put(node.cache, doomed).ok());
  REQUIRE(put(node.cache, spared).ok());
  REQUIRE(node.cache.flush().wait().ok());
}

TEST_CASE("every copy on every node is gone when the call returns") {
  const Drop how = GENERATE(Drop::remove, Drop::reset);
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const std::array nodes{&cluster.add(), &cluster.add(), &cluster.add({.pool_bytes = 0})};
  fill(*nodes[1]);
  REQUIRE(serves(nodes[0]->cache, doomed));
  REQUIRE(drop(how, *nodes[2]).ok());
  for (const Node* node : nodes) check_dropped(how, *node);
  CHECK(put(nodes[0]->cache, doomed, {}, 1)->count(Code::ok) == 3);
  CHECK(serves(nodes[1]->cache, doomed, 1));
}

TEST_CASE("no interleaving with a read from another host leaves a copy") {
  const Drop how = GENERATE(Drop::remove, Drop::reset);
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const std::array nodes{&cluster.add(), &cluster.add(), &cluster.add()};
  for (int steps = 0; steps < 120; ++steps) {
    fill(*nodes[1]);
    Blocks blocks(doomed.size(), 4_KiB);
    auto load = nodes[2]->cache.load(doomed, blocks);
    for (int step = 0; step < steps; ++step) cluster.step();
    REQUIRE(drop(how, *nodes.at(steps % 3)).ok());
    CHECK((!load.wait().ok() || blocks.holds(doomed)));
    for (const Node* node : nodes) check_dropped(how, *node);
  }
  CHECK(cluster.leaks().empty());
}

TEST_CASE("with a node cut off the call is incomplete, and the node catches up, under any leader") {
  const Drop how = GENERATE(Drop::remove, Drop::reset);
  const Duration noticed_for = GENERATE(as<Duration>(), 0s, 5s);
  const int next_leader = GENERATE(0, 1, 2);
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const std::array nodes{&cluster.add(), &cluster.add(), &cluster.add()};
  Node& away = *nodes[2];
  fill(away);
  away.is_cut_off = true;
  cluster.advance(noticed_for);
  const Status status = drop(how, *nodes[1]);
  CHECK(status.code() == Code::incomplete);
  CHECK_THAT(status.message(), says("node"));

  cluster.advance(5s);
  if (next_leader != 0) {
    nodes[0]->kill();
    nodes.at(next_leader)->make_leader();
    cluster.advance(1s);
    CHECK(nodes[1]->cache.remove(chain(9, 1)).wait().code() == Code::incomplete);
  }
  away.is_cut_off = false;
  cluster.advance(5s);
  check_dropped(how, *nodes[1]);
  check_dropped(how, away);
  cluster.advance(30 * peer_timeout);
  CHECK(drop(how, away).ok());
}

TEST_CASE("a node that was stopped applies what it missed to its disk before it serves") {
  const Drop how = GENERATE(Drop::remove, Drop::reset);
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& leader = cluster.add();
  Node& stopped = cluster.add({.disk = &disk});
  REQUIRE(leader.cache.remove(chain(9, 1)).wait().ok());
  fill(stopped);
  stopped.runtime.shutdown();
  stopped.kill();
  REQUIRE(drop(how, leader).code() == Code::incomplete);

  Node& returned = cluster.add({.disk = &disk});
  check_dropped(how, returned);
  check_dropped(how, leader);
  leader.kill();
  returned.kill();
  disk.lose_power();
  check_dropped(how, cluster.add({.disk = &disk}));
}

TEST_CASE("a node further behind than the log drops its blocks, and one that kept up keeps them") {
  const bool was_away = GENERATE(false, true);
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& leader = cluster.add();
  Node& node = cluster.add({.disk = &disk});
  fill(node);
  REQUIRE(put(leader.cache, chain(3, 1)).ok());
  if (was_away) node.runtime.shutdown();
  REQUIRE(leader.cache.remove(chain(9, 50'000)).wait().ok() == !was_away);
  cluster.advance(100ms);
  node.kill();

  const Node& returned = cluster.add({.disk = &disk});
  CHECK(prefix(returned.cache, spared) == (was_away ? 0 : 3));
  CHECK(prefix(leader.cache, spared) == (was_away ? 0 : 3));
  CHECK(prefix(returned.cache, chain(3, 1)) == 1);
}

TEST_CASE("a reset without a leader is incomplete, and reaches the others later") {
  const bool both_sides = GENERATE(false, true);
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& leader = cluster.add();
  Node& alone = cluster.add();
  alone.is_cut_off = true;
  cluster.advance(5s);
  if (both_sides) REQUIRE(leader.cache.reset().wait().code() == Code::incomplete);
  fill(leader);
  const auto raised = alone.cache.reset().wait();
  CHECK(raised.code() == Code::incomplete);
  CHECK_THAT(raised.message(), says("leader"));
  REQUIRE(put(alone.cache, chain(3, 1)).ok());

  alone.is_cut_off = false;
  cluster.advance(5s);
  check_dropped(Drop::reset, leader);
  // Two epochs that were raised apart give way to a third.
  CHECK(prefix(leader.cache, chain(3, 1)) == (both_sides ? 0 : 1));
  CHECK(leader.cache.reset().wait()->counter == (both_sides ? 3 : 2));
}

TEST_CASE("a removal without a leader is incomplete, and reaches the others later") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& leader = cluster.add();
  Node& alone = cluster.add();
  fill(leader);
  alone.is_cut_off = true;
  cluster.advance(5s);
  REQUIRE(drop(Drop::remove, alone).code() == Code::incomplete);
  // Past so many, the node keeps no list of them, and has the cache reset.
  const Drop effect = GENERATE(Drop::remove, Drop::reset);
  const auto others = chain(9, effect == Drop::reset ? core::max_keys : 20'000);
  REQUIRE(alone.cache.remove(others).wait().code() == Code::incomplete);

  alone.is_cut_off = false;
  cluster.advance(5s);
  check_dropped(effect, leader);
  check_dropped(effect, alone);
}

TEST_CASE("a removal under a leader that started with nothing holds when the holder comes") {
  const bool was_reset = GENERATE(false, true);
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& holder = cluster.add({.disk = &disk});
  if (was_reset) REQUIRE(holder.cache.reset().wait().ok());
  for (const std::uint64_t number : {7, 8})
    REQUIRE(holder.cache.remove(chain(number, 1)).wait().ok());
  fill(holder);
  holder.runtime.shutdown();
  holder.kill();
  cluster.lose_records();
  const Node& fresh = cluster.add();
  REQUIRE(drop(Drop::remove, fresh).ok());
  check_dropped(Drop::remove, cluster.add({.disk = &disk}));
}

TEST_CASE("a node that froze as its leader died is reported, however long the election takes") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const std::array nodes{&cluster.add(), &cluster.add(), &cluster.add()};
  nodes[1]->frozen_actor = "membership";
  nodes[2]->is_frozen = true;
  nodes[0]->kill();
  nodes[0]->make_leader();
  nodes[1]->frozen_actor.clear();
  cluster.advance(60s);
  nodes[1]->make_leader();
  cluster.advance(3s);
  REQUIRE(nodes[1]->statistics().cluster.has_leader);
  CHECK(drop(Drop::remove, *nodes[1]).code() == Code::incomplete);
}

TEST_CASE("a removal that a former leader refuses is taken to the next") {
  const Drop how = GENERATE(Drop::remove, Drop::reset);
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& former = cluster.add();
  Node& next = cluster.add();
  Node& caller = cluster.add();
  fill(next);
  // The caller does not hear that the lead has moved until it has asked.
  caller.frozen_actor = "membership";
  next.make_leader();
  cluster.advance(1s);
  REQUIRE(!former.statistics().cluster.is_leader);
  auto removal = caller.cache.remove(how == Drop::remove ? doomed : chain(9, 1));
  auto reset = how == Drop::reset ? std::optional(caller.cache.reset()) : std::nullopt;
  cluster.run_until_idle();
  REQUIRE(!removal.ready());

  caller.frozen_actor.clear();
  CHECK(removal.wait().ok());
  CHECK((!reset || reset->wait().ok()));
  check_dropped(how, former);
}

}  // namespace
}  // namespace kvactor::test
