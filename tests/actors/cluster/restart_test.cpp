// `remove` and `reset` while a node with a disk is stopped, and the others restart.

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

/// An engine without a pool has flushed two chains to a keeper, and both have stopped.
struct StoppedKeeper {
  explicit StoppedKeeper(bool keeps_removed_keys = true) {
    cluster.keeps_removed_keys = keeps_removed_keys;
    Node& keeper = add_keeper();
    Node& engine = add_engine();
    // So that the disk has an epoch and a mark that a new leader does not know.
    REQUIRE(engine.cache.reset().wait().ok());
    REQUIRE(engine.cache.remove(chain(9, 1)).wait().ok());
    REQUIRE(put(engine.cache, old_keys).ok());
    REQUIRE(put(engine.cache, other_keys).ok());
    REQUIRE(engine.cache.flush().wait().ok());
    stop(engine);
    stop(keeper);
  }

  Node& add_keeper() { return cluster.add({.disk = &disk, .is_keeper = true}); }
  Node& add_engine() { return cluster.add({.pool_bytes = 0}); }
  static void stop(Node& node) {
    node.runtime.shutdown();
    node.kill();
  }
  [[nodiscard]] Status drop_old(const Node& node, bool resets) const {
    if (resets) return node.cache.reset().wait().status();
    return node.cache.remove(old_keys).wait().status();
  }

  const std::vector<Key> old_keys = chain(1, 3);
  const std::vector<Key> other_keys = chain(2, 3);
  SimDisk disk;
  SimCluster cluster{spec_of(4_KiB), Spread::one_host};
};

TEST_CASE("a removal is incomplete for as long as a disk is away, under any leader") {
  const bool resets = GENERATE(false, true);
  StoppedKeeper site(GENERATE(false, true));
  const Node& engine = site.add_engine();
  site.cluster.advance(100 * peer_timeout);
  const Status status = site.drop_old(engine, resets);
  CHECK(status.code() == Code::incomplete);
  CHECK_THAT(status.message(), says("kvactor forget disk-1"));
  site.add_keeper();
  CHECK(prefix(engine.cache, site.old_keys) == 0);
  CHECK(site.drop_old(engine, resets).ok());
}

TEST_CASE("what a disk has missed is applied when it returns, though all who knew have died") {
  const bool resets = GENERATE(false, true);
  const bool is_keeper_first = GENERATE(false, true);
  const bool has_lost_records = GENERATE(false, true);
  StoppedKeeper site;
  if (has_lost_records) site.cluster.lose_records();
  Node& remover = site.add_engine();
  CHECK(site.drop_old(remover, resets).ok() == has_lost_records);
  remover.kill();

  if (is_keeper_first) site.add_keeper();
  const Node& engine = site.add_engine();
  if (!is_keeper_first) site.add_keeper();
  CHECK(prefix(engine.cache, site.old_keys) == 0);
  CHECK(prefix(engine.cache, site.other_keys) == (resets ? 0 : 3));
  CHECK(put(engine.cache, site.old_keys, {}, 1)->count(Code::ok) == 3);
  CHECK(serves(engine.cache, site.old_keys, 1));
}

TEST_CASE("removals that have left the log still hold when a disk returns") {
  StoppedKeeper site(GENERATE(false, true));
  const Node& engine = site.add_engine();
  REQUIRE(site.drop_old(engine, false).code() == Code::incomplete);
  REQUIRE(engine.cache.remove(chain(9, 50'000)).wait().code() == Code::incomplete);
  site.add_keeper();
  CHECK(prefix(engine.cache, site.old_keys) == 0);
}

TEST_CASE("a removal holds for a frozen node without a disk, though all who knew have died") {
  const bool resets = GENERATE(false, true);
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  cluster.keeps_removed_keys = GENERATE(false, true);
  Node& remover = cluster.add();
  Node& holder = cluster.add();
  // So that the removal that it misses is not this leader's first.
  REQUIRE(remover.cache.remove(chain(9, 1)).wait().ok());
  REQUIRE(put(holder.cache, chain(1, 3)).ok());
  holder.is_frozen = true;
  cluster.advance(40 * peer_timeout);
  REQUIRE((resets ? remover.cache.reset().wait().status()
                  : remover.cache.remove(chain(1, 3)).wait().status())
              .ok());
  remover.kill();

  // If the record cannot be read at first, it is neither overwritten nor left unread.
  cluster.are_records_in_reach = GENERATE(true, false);
  const Node& engine = cluster.add();
  holder.is_frozen = false;
  cluster.advance(4 * peer_timeout);
  CHECK(prefix(engine.cache, chain(1, 3)) == 0);
  cluster.are_records_in_reach = true;
  cluster.advance(2 * peer_timeout);
  REQUIRE(engine.statistics().cluster.nodes == 2);
  CHECK(prefix(engine.cache, chain(1, 3)) == 0);
  CHECK(prefix(holder.cache, chain(1, 3)) == 0);
}

TEST_CASE("a disk that has missed a removal costs no other disk its blocks") {
  SimDisk second;
  StoppedKeeper site(GENERATE(false, true));
  Node& other = site.cluster.add({.disk = &second});
  Node& keeper = site.add_keeper();
  StoppedKeeper::stop(keeper);
  REQUIRE(put(other.cache, chain(3, 3)).ok());
  REQUIRE(site.drop_old(other, false).code() == Code::incomplete);
  REQUIRE(other.cache.flush().wait().ok());
  StoppedKeeper::stop(other);

  const bool is_behind_first = GENERATE(false, true);
  const Node& engine = site.add_engine();
  if (is_behind_first) site.add_keeper();
  CHECK(prefix(engine.cache, site.old_keys) == 0);
  site.cluster.add({.disk = &second});
  if (!is_behind_first) site.add_keeper();
  CHECK(prefix(engine.cache, site.old_keys) == 0);
  CHECK(serves(engine.cache, chain(3, 3)));
}

TEST_CASE("a removal is incomplete until its history is on record") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  cluster.keeps_removed_keys = GENERATE(false, true);
  const Node& engine = cluster.add();
  cluster.are_records_in_reach = false;
  for (int call = 0; call < 2; ++call) {
    const Status status = engine.cache.remove(chain(1, 1)).wait().status();
    CHECK(status.code() == Code::incomplete);
    CHECK_THAT(status.message(), says("out of reach"));
  }
  cluster.are_records_in_reach = true;
  cluster.advance(2 * peer_timeout);
  CHECK(engine.cache.remove(chain(1, 1)).wait().ok());
}

TEST_CASE("a history that could not be recorded is recorded later, so a restart costs no block") {
  StoppedKeeper site(GENERATE(false, true));
  Node& keeper = site.add_keeper();
  Node& engine = site.add_engine();
  site.cluster.are_records_in_reach = false;
  REQUIRE(site.drop_old(engine, false).code() == Code::incomplete);
  site.cluster.are_records_in_reach = true;
  site.cluster.advance(2 * peer_timeout);
  REQUIRE(engine.cache.flush().wait().ok());
  StoppedKeeper::stop(engine);
  StoppedKeeper::stop(keeper);

  site.add_keeper();
  CHECK(serves(site.add_engine().cache, site.other_keys));
}

TEST_CASE("a disk that is further than the record keeps its blocks, but for those removed since") {
  StoppedKeeper site(GENERATE(false, true));
  Node& keeper = site.add_keeper();
  Node& first = site.add_engine();
  for (int removal = 0; removal < 3; ++removal) {
    REQUIRE(first.cache.remove(chain(9, 1)).wait().ok());
  }
  REQUIRE(first.cache.flush().wait().ok());
  StoppedKeeper::stop(first);
  StoppedKeeper::stop(keeper);

  const Node& engine = site.add_engine();
  for (int removals = GENERATE(1, 2, 6); removals != 0; --removals) {
    REQUIRE(site.drop_old(engine, false).code() == Code::incomplete);
  }
  site.add_keeper();
  CHECK(prefix(engine.cache, site.old_keys) == 0);
  CHECK(serves(engine.cache, site.other_keys));
}

TEST_CASE("a new leader takes the log from its nodes, for a disk that returns") {
  StoppedKeeper site(false);
  Node& first = site.add_engine();
  const Node& second = site.cluster.add();
  StoppedKeeper::stop(site.add_keeper());
  for (int removal = GENERATE(0, 3); removal >= 0; --removal) {
    REQUIRE(site.drop_old(first, false).code() == Code::incomplete);
  }
  first.kill();
  site.cluster.advance(peer_timeout);

  site.add_keeper();
  CHECK(prefix(second.cache, site.old_keys) == 0);
  CHECK(serves(second.cache, site.other_keys));
}

TEST_CASE("a leader whose own disk hangs goes on admitting nodes and opening caches") {
  SimDisk own;
  SimDisk second;
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& leader = cluster.add({.disk = &own, .is_keeper = true});
  leader.frozen_actor = "disk_recorder";
  const Node& holder = cluster.add({.disk = &second});
  REQUIRE(leader.backlog().longest_mailbox != 0);
  REQUIRE(put(holder.cache, chain(1, 3)).ok());
  CHECK(serves(cluster.add({.pool_bytes = 0}).cache, chain(1, 3)));
  leader.frozen_actor.clear();
}

TEST_CASE("a restart of every node costs no block") {
  StoppedKeeper site(GENERATE(false, true));
  if (GENERATE(false, true)) site.cluster.lose_records();
  const Node& engine = site.add_engine();
  site.add_keeper();
  CHECK(serves(engine.cache, site.old_keys));
}

TEST_CASE("a disk remembers the others when the cluster's own records are lost") {
  SimDisk second;
  StoppedKeeper site;
  Node& keeper = site.add_keeper();
  StoppedKeeper::stop(site.cluster.add({.disk = &second}));
  StoppedKeeper::stop(keeper);
  site.cluster.lose_records();
  const Node& engine = site.add_engine();
  site.add_keeper();
  CHECK_THAT(site.drop_old(engine, true).message(), says("disk-2"));
}

TEST_CASE("a removal is incomplete while the list of disks cannot be read") {
  StoppedKeeper site;
  site.cluster.are_records_in_reach = false;
  site.add_keeper();
  const Node& engine = site.add_engine();
  CHECK(serves(engine.cache, site.old_keys));
  CHECK_THAT(site.drop_old(engine, false).message(), says("out of reach"));
  site.cluster.are_records_in_reach = true;
  CHECK(site.drop_old(engine, false).code() == Code::incomplete);
  CHECK(site.drop_old(engine, false).ok());
}

TEST_CASE("a disk that joined while the list was out of reach is recorded afterwards") {
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.are_records_in_reach = false;
  Node& keeper = cluster.add({.disk = &disk, .is_keeper = true});
  cluster.advance(3 * peer_timeout);
  cluster.are_records_in_reach = true;
  cluster.advance(2 * peer_timeout);
  StoppedKeeper::stop(keeper);
  CHECK_THAT(cluster.add({.pool_bytes = 0}).cache.reset().wait().message(), says("disk-1"));
}

TEST_CASE("a removal is incomplete if a new disk has left again before it was on record") {
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& engine = cluster.add({.pool_bytes = 0});
  cluster.advance(3 * peer_timeout);
  Node& keeper = cluster.add({.disk = &disk, .starts_without_leader = true, .is_cut_off = true});
  CHECK(keeper.statistics().cluster.nodes == 1);
  engine.frozen_actor = "cluster_worker";
  keeper.is_cut_off = false;
  cluster.advance(peer_timeout);
  REQUIRE(engine.statistics().cluster.nodes == 2);
  StoppedKeeper::stop(keeper);
  cluster.advance(10 * peer_timeout);

  auto removal = engine.cache.remove(chain(1, 1));
  cluster.advance(100ms);
  engine.frozen_actor.clear();
  CHECK_THAT(removal.wait().message(), says("kvactor forget disk-1"));
}

TEST_CASE("a forgotten disk holds nothing up, and catches up if it returns after all") {
  StoppedKeeper site;
  Node& first = site.add_engine();
  CHECK(first.forget_disk("elsewhere").code() == Code::invalid_argument);
  REQUIRE(first.forget_disk("disk-1").ok());
  StoppedKeeper::stop(first);
  const Node& engine = site.add_engine();
  CHECK(site.drop_old(engine, false).ok());

  Node& keeper = site.add_keeper();
  CHECK(prefix(engine.cache, site.old_keys) == 0);
  CHECK(serves(engine.cache, site.other_keys));
  StoppedKeeper::stop(keeper);
  CHECK(site.drop_old(engine, false).code() == Code::incomplete);
}

TEST_CASE("a removal waits for a disk whose node has joined and not yet opened the cache") {
  StoppedKeeper site(false);
  Node& engine = site.add_engine();
  Node& keeper = site.cluster.add(
      {.disk = &site.disk, .is_keeper = true, .starts_without_leader = true, .is_cut_off = true});
  keeper.frozen_actor = "cluster_worker";
  keeper.is_cut_off = false;
  site.cluster.advance(peer_timeout);
  REQUIRE(engine.statistics().cluster.nodes == 2);
  auto removal = engine.cache.remove(site.old_keys);
  site.cluster.advance(100ms);
  CHECK(!removal.ready());

  keeper.frozen_actor.clear();
  REQUIRE(removal.wait().ok());
  engine.kill();
  keeper.kill();
  site.disk.lose_power();
  site.add_keeper();
  CHECK(prefix(site.add_engine().cache, site.old_keys) == 0);
}

TEST_CASE("a node that cannot open a cache holds a removal up only if its disk has blocks of it") {
  SimDisk disk;
  SimCluster cluster(spec_of(1_MiB), Spread::one_host);
  const Node& engine = cluster.add({.pool_bytes = 0});
  const bool has_blocks = GENERATE(false, true);
  Node& large = cluster.add({.disk = &disk, .is_keeper = true});
  if (has_blocks) REQUIRE(put(engine.cache, chain(1, 1)).ok());
  REQUIRE(engine.cache.flush().wait().ok());
  StoppedKeeper::stop(large);
  cluster.add({.pool_bytes = 512_KiB, .disk = &disk, .is_keeper = true});
  CHECK(engine.cache.reset().wait().code() == (has_blocks ? Code::incomplete : Code::ok));
  CHECK_THAT(put(engine.cache, chain(2, 1)).message(), says("too small for a block"));
}

}  // namespace
}  // namespace kvactor::test
