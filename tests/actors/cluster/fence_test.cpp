// Direct links bypass the leader, so a fence keeps removed blocks from moving over them.

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

/// A leader without a pool, a holder and a reader, each on a host of its own. The reader has
/// matched the holder's blocks, so it needs no leader to load them.
struct Fenced {
  explicit Fenced(std::uint64_t reader_pool_bytes = 16_MiB, std::uint64_t seed = 1)
      : cluster(spec_of(4_KiB), Spread::many_hosts, seed),
        leader(cluster.add({.pool_bytes = 0})),
        holder(cluster.add({.loses_elections = true})),
        reader(cluster.add({.pool_bytes = reader_pool_bytes, .loses_elections = true})) {
    for (const auto& keys : {removed, kept}) {
      REQUIRE(put(holder.cache, keys).ok());
      REQUIRE(prefix(reader.cache, keys) == keys.size());
    }
    cluster.run_until_idle();
  }

  /// Removes the blocks on that node, or resets the cache.
  [[nodiscard]] Code drop(const Node& node, bool resets, Duration timeout = 200ms) const {
    if (resets) return node.cache.reset({.timeout = timeout}).wait().code();
    return node.cache.remove(removed, {.timeout = timeout}).wait().code();
  }

  [[nodiscard]] std::size_t removed_blocks_on(const Node& node) const {
    Blocks blocks(removed.size(), 4_KiB);
    return node.cache.load(removed, blocks, {.timeout = 200ms}).wait()->count(Code::ok);
  }

  const std::vector<Key> removed = chain(1, 3);
  const std::vector<Key> kept = chain(2, 3);
  SimCluster cluster;
  Node& leader;
  Node& holder;
  Node& reader;
};

TEST_CASE("a holder that has not followed a removal does not serve a reader that has") {
  const bool resets = GENERATE(false, true);
  Fenced scene(GENERATE(as<std::uint64_t>(), 0, 16_MiB));
  scene.cluster.cut(scene.leader, scene.holder);
  REQUIRE(scene.drop(GENERATE(false, true) ? scene.reader : scene.leader, resets) ==
          Code::incomplete);
  REQUIRE(scene.removed_blocks_on(scene.holder) == 3);
  CHECK(scene.removed_blocks_on(scene.reader) == 0);
  CHECK(scene.holder.statistics().cluster.sent_bytes == 0);

  scene.cluster.heal(scene.leader, scene.holder);
  scene.cluster.run_until_idle();
  CHECK(scene.removed_blocks_on(scene.reader) == 0);
  CHECK(serves(scene.reader.cache, scene.kept) == !resets);
}

TEST_CASE("a read waits for a holder that is about to follow the removal of other blocks") {
  Fenced scene;
  scene.cluster.cut(scene.leader, scene.holder);
  const auto removal = scene.leader.cache.remove(scene.removed);
  scene.cluster.run_until_idle();
  Blocks blocks(scene.kept.size(), 4_KiB);
  const auto load = scene.reader.cache.load(scene.kept, blocks);
  scene.cluster.advance(10ms);
  scene.cluster.heal(scene.leader, scene.holder);
  CHECK(load.wait().ok());
  CHECK(removal.wait().ok());
}

TEST_CASE("a removal or a reset during a read voids the copy that the reader would keep") {
  const bool resets = GENERATE(false, true);
  Fenced scene(16_MiB, GENERATE(1, 2, 3));
  scene.cluster.streams().trickle(1_KiB);
  Blocks blocks(scene.removed.size(), 4_KiB);
  const auto load = scene.reader.cache.load(scene.removed, blocks);
  scene.cluster.run_until_idle();
  REQUIRE(scene.cluster.streams().bytes_in_flight() != 0);
  REQUIRE(scene.drop(scene.leader, resets) == Code::ok);

  scene.cluster.streams().trickle(SIZE_MAX);
  CHECK((!load.wait().ok() || blocks.holds(scene.removed)));
  CHECK(scene.reader.parts_in_pool() == 0);
  CHECK(scene.removed_blocks_on(scene.reader) == 0);
  CHECK(scene.cluster.leaks().empty());
}

TEST_CASE("a block that is removed while it crosses a link is voided, and the others are not") {
  Fenced scene(GENERATE(as<std::uint64_t>(), 0, 16_MiB));
  scene.cluster.streams().trickle(1_KiB);
  Blocks blocks(scene.removed.size(), 4_KiB);
  const auto load = scene.reader.cache.load(scene.removed, blocks);
  scene.cluster.run_until_idle();
  REQUIRE(scene.leader.cache.remove(std::span(scene.removed).last(1)).wait().ok());
  scene.cluster.streams().trickle(SIZE_MAX);
  CHECK(load.wait()->codes == Codes{Code::ok, Code::ok, Code::voided});
}

TEST_CASE("a link to a leader gives no grace period to a cache that has not caught up over it") {
  Fenced scene(0);
  scene.holder.is_frozen = scene.reader.is_frozen = true;
  scene.cluster.advance(40 * peer_timeout);
  REQUIRE(scene.drop(scene.leader, false) == Code::ok);

  // Both join again, and lose the leader before they have heard of the removal.
  for (Node* node : {&scene.holder, &scene.reader}) {
    node->is_frozen = false;
    node->frozen_actor = "meta_lookup";
  }
  scene.cluster.advance(peer_timeout / 2);
  REQUIRE(scene.reader.statistics().cluster.has_leader);
  scene.leader.kill();
  scene.cluster.run_until_idle();
  for (Node* node : {&scene.holder, &scene.reader}) node->frozen_actor.clear();
  scene.cluster.run_until_idle();
  REQUIRE(scene.removed_blocks_on(scene.holder) == 3);
  CHECK(scene.removed_blocks_on(scene.reader) == 0);
}

TEST_CASE("a purge during a read voids the copy that the reader would keep") {
  Fenced scene;
  scene.cluster.streams().trickle(1_KiB);
  Blocks blocks(scene.removed.size(), 4_KiB);
  const auto load = scene.reader.cache.load(scene.removed, blocks, {.timeout = 1h});
  scene.cluster.run_until_idle();
  REQUIRE(scene.cluster.streams().bytes_in_flight() != 0);

  // Under the next leader, the reader misses more removals than the log keeps.
  Node& next = scene.cluster.add({.pool_bytes = 0});
  scene.cluster.part(next, scene.reader);
  scene.leader.kill();
  scene.cluster.advance(100ms);
  REQUIRE(scene.drop(next, false) == Code::incomplete);
  REQUIRE(next.cache.remove(chain(9, 50'000)).wait().code() == Code::incomplete);
  scene.cluster.rejoin(next, scene.reader);
  scene.cluster.advance(peer_timeout / 2);
  REQUIRE(scene.reader.statistics().cluster.has_leader);
  REQUIRE(!load.ready());

  scene.cluster.streams().trickle(SIZE_MAX);
  CHECK((!load.wait().ok() || blocks.holds(scene.removed)));
  CHECK(scene.reader.parts_in_pool() == 0);
  CHECK(scene.removed_blocks_on(scene.reader) == 0);
}

TEST_CASE("a node does not read back from another what it has removed without a leader's answer") {
  const bool resets = GENERATE(false, true);
  Fenced scene(GENERATE(as<std::uint64_t>(), 0, 16_MiB));
  const bool is_leader_dead = GENERATE(false, true);
  is_leader_dead ? scene.leader.kill() : scene.cluster.cut(scene.reader, scene.leader);
  REQUIRE(scene.drop(scene.reader, resets, 100ms) == Code::incomplete);
  REQUIRE(scene.removed_blocks_on(scene.holder) == 3);
  CHECK(scene.removed_blocks_on(scene.reader) == 0);
  CHECK(scene.reader.parts_in_pool() == 0);
}

TEST_CASE("two nodes that have lost their leader stop reading each other before a removal is ok") {
  const bool has_successor = GENERATE(false, true);
  const bool resets = GENERATE(false, true);
  Fenced scene(0);
  const Node& remover = has_successor ? scene.cluster.add({.pool_bytes = 0}) : scene.leader;
  // The leader waits for the shortest time if their links were closed, which they may not hear of.
  const bool are_links_closed = GENERATE(false, true);
  const bool is_mutual = GENERATE(false, true) || !are_links_closed;
  CAPTURE(has_successor, resets, are_links_closed, is_mutual);
  for (const Node* node : {&scene.holder, &scene.reader}) {
    is_mutual ? scene.cluster.part(*node, remover) : scene.cluster.cut(*node, remover);
  }
  if (are_links_closed) scene.leader.lose_links();
  if (has_successor) scene.leader.kill();

  const Duration lost_at = scene.cluster.elapsed();
  while (scene.drop(remover, resets, 10s) != Code::ok) {
    REQUIRE(scene.cluster.elapsed() - lost_at < 40 * peer_timeout);
    scene.cluster.advance(are_links_closed && !has_successor ? 10ms : peer_timeout / 2);
  }
  REQUIRE(scene.removed_blocks_on(scene.holder) == 3);
  CHECK(scene.removed_blocks_on(scene.reader) == 0);
}

TEST_CASE("a new leader that no earlier node can reach waits out their grace period") {
  const bool resets = GENERATE(false, true);
  // One leader's successor may itself end before the grace period does.
  const int restarts = GENERATE(1, 2);
  Fenced scene(0);
  scene.cluster.keeps_removed_keys = GENERATE(false, true);
  Node* leader = &scene.leader;
  for (int restart = 0; restart < restarts; ++restart) {
    leader->kill();
    leader = &scene.cluster.add({.pool_bytes = 0, .leads_out_of_reach = true});
  }
  REQUIRE(leader->statistics().cluster.nodes == 1);
  REQUIRE(serves(scene.reader.cache, scene.kept));
  CHECK(scene.drop(*leader, resets) == Code::incomplete);

  scene.cluster.advance(peer_timeout);
  CHECK(scene.drop(*leader, resets) == Code::ok);
  REQUIRE(scene.removed_blocks_on(scene.holder) == 3);
  CHECK(scene.removed_blocks_on(scene.reader) == 0);
}

TEST_CASE("a new leader waits out the grace period of the last leader's own pool") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& former = cluster.add();
  const std::vector<Key> keys = chain(1, 3);
  REQUIRE(put(former.cache, keys).ok());
  const bool has_left = GENERATE(false, true);
  if (has_left) former.runtime.shutdown();
  const Node& leader = cluster.add({.pool_bytes = 0, .leads_out_of_reach = true});
  CHECK(leader.cache.remove(keys, {.timeout = 200ms}).wait().code() ==
        (has_left ? Code::ok : Code::incomplete));
}

TEST_CASE("a leader that was replaced leaves its successor's list of pools alone") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  cluster.replaces_frozen_leader = true;
  Node& former = cluster.add({.pool_bytes = 0});
  Node& first_pool = cluster.add({.loses_elections = true});
  const bool has_write_queued = GENERATE(false, true);
  if (has_write_queued) {
    former.frozen_actor = "cluster_worker";
    first_pool.runtime.shutdown();
  }
  former.is_frozen = true;
  Node& successor = cluster.add({.pool_bytes = 0});
  if (has_write_queued) cluster.add({.loses_elections = true});
  cluster.advance(5 * peer_timeout);
  REQUIRE(successor.statistics().cluster.nodes == 2);

  // The former leader finds its nodes gone, and holds no election that would tell it why.
  former.frozen_actor = "membership";
  former.is_frozen = false;
  cluster.advance(5 * peer_timeout);
  successor.kill();
  const Node& third = cluster.add({.pool_bytes = 0, .leads_out_of_reach = true});
  CHECK(third.cache.remove(chain(1, 3), {.timeout = 200ms}).wait().code() == Code::incomplete);
}

TEST_CASE("a leader that waits for its last record does not take its nodes back") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& leader = cluster.add();
  const Node& other = cluster.add();
  cluster.add();
  leader.frozen_actor = "cluster_worker";
  const Duration began = cluster.elapsed();
  std::optional<std::size_t> nodes_meanwhile;
  cluster.after_each_move([&] {
    if (nodes_meanwhile || cluster.elapsed() < began + 100ms) return;
    nodes_meanwhile = other.statistics().cluster.nodes;
    leader.frozen_actor.clear();
  });
  leader.runtime.shutdown();
  cluster.after_each_move(nullptr);
  REQUIRE(nodes_meanwhile);
  CHECK(*nodes_meanwhile == 1);
}

TEST_CASE("a new leader does not wait for a node that had left, or whose grace period had ended") {
  Fenced scene(0);
  scene.reader.kill();
  const bool has_left = GENERATE(false, true);
  if (has_left) {
    scene.holder.runtime.shutdown();
  } else {
    scene.holder.kill();
    scene.cluster.advance(2 * peer_timeout + 100ms);
  }
  scene.leader.kill();
  CHECK(scene.drop(scene.cluster.add({.pool_bytes = 0}), false) == Code::ok);
}

TEST_CASE(
    "a new leader waits out the grace period although its records were out of reach at first") {
  Fenced scene(0);
  for (Node* node : {&scene.leader, &scene.holder, &scene.reader}) node->kill();
  scene.cluster.keeps_removed_keys = false;
  scene.cluster.are_records_in_reach = false;
  const Node& leader = scene.cluster.add({.pool_bytes = 0});
  scene.cluster.are_records_in_reach = true;
  for (int attempt = 0; attempt < 3; ++attempt) {
    CHECK(scene.drop(leader, false) == Code::incomplete);
  }
  scene.cluster.advance(peer_timeout + 100ms);
  CHECK(scene.drop(leader, false) == Code::ok);
}

TEST_CASE("a node reads others for at most timeouts.peer after it has last heard from its leader") {
  Fenced scene(0);
  const bool is_leader_dead = GENERATE(false, true);
  if (is_leader_dead) scene.leader.kill();
  scene.leader.is_cut_off = true;
  scene.cluster.advance(peer_timeout / 2);
  CHECK(serves(scene.reader.cache, scene.kept));
  scene.cluster.advance(peer_timeout / 2);
  CHECK(scene.removed_blocks_on(scene.reader) == 0);
}

TEST_CASE("a save that has timed out never lands after a later removal") {
  const bool resets = GENERATE(false, true);
  const auto keys = chain(1, 2);
  bool has_saved = false;
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& leader = cluster.add({.pool_bytes = 0});
  Node& keeper = cluster.add({.is_keeper = true});
  const Node& writer = cluster.add({.pool_bytes = 0});
  // Either the network or the keeper holds the save back, from each of its steps on.
  const std::string stalled = GENERATE("", "link", "link_server");
  for (int steps = 0; !has_saved; ++steps) {
    CAPTURE(stalled, steps);
    Blocks blocks(keys, 4_KiB);
    const auto save = writer.cache.save(keys, blocks, {.timeout = 10ms});
    for (int step = 0; step < steps; ++step) cluster.step();
    has_saved = save.ready();
    keeper.frozen_actor = stalled;
    if (stalled.empty()) cluster.cut(writer, keeper, Traffic::streams);
    (void)save.wait();
    const Node& remover = steps % 2 == 0 ? writer : leader;
    REQUIRE((resets ? remover.cache.reset().wait().ok() : remover.cache.remove(keys).wait().ok()));

    keeper.frozen_actor.clear();
    if (stalled.empty()) cluster.heal(writer, keeper, Traffic::streams);
    cluster.advance(100ms);
    REQUIRE(keeper.parts_in_pool() == 0);
    REQUIRE(leader.cache.match(keys, Query::batch()).wait()->count(Code::ok) == 0);
  }
  CHECK(cluster.leaks().empty());
}

}  // namespace
}  // namespace kvactor::test
