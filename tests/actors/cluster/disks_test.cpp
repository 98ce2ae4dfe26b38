// A node with several disks, of which the cluster knows each.

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

/// A leader without a disk, and a stopped node whose two disks have `keys`.
struct TwoDisks {
  TwoDisks() {
    second.path = "/second";
    Node& node = start({&first, &second});
    for (const Key& key : keys) {
      REQUIRE(put(node.cache, {&key, 1}).ok());
      REQUIRE(node.cache.flush().wait().ok());
    }
    stop(node);
  }

  Node& start(std::vector<SimDisk*> disks) { return cluster.add({.disks = std::move(disks)}); }
  static void stop(Node& node) {
    node.runtime.shutdown();
    node.kill();
  }
  std::size_t hits(std::span<const Key> wanted) {
    return leader.cache.match(wanted, Query::batch()).wait()->count(Code::ok);
  }

  SimDisk first;
  SimDisk second;
  SimCluster cluster{spec_of(4_KiB), Spread::many_hosts};
  Node& leader = cluster.add();
  const std::vector<Key> keys = chain(1, 12);
  const std::span<const Key> doomed = std::span(keys).first(6);
  const std::span<const Key> spared = std::span(keys).subspan(6);
};

TEST_CASE_METHOD(TwoDisks, "a disk that returns during a write that is given up has its hits") {
  const bool is_removed = GENERATE(false, true);
  second.unplug();
  Node& node = start({&first, &second});
  const Result<WriteSession> session = node.cache.begin_write(keys, 5s).wait();
  REQUIRE(session.ok());
  second.plug_in();
  cluster.advance(2s);
  if (is_removed) REQUIRE(node.cache.remove(doomed).wait().ok());
  cluster.advance(4s);
  CHECK(hits(doomed) == (is_removed ? 0 : 6));
  CHECK(serves(leader.cache, spared));
}

TEST_CASE_METHOD(TwoDisks, "a write ends well although a load has read a returned disk's copies") {
  second.unplug();
  Node& node = start({&first, &second});
  const Result<WriteSession> session = node.cache.begin_write(keys, 60s).wait();
  REQUIRE(session.ok());
  second.plug_in();
  cluster.advance(2s);
  CHECK(serves(node.cache, keys));
  Blocks blocks(keys, 4_KiB);
  REQUIRE(node.cache.write(*session, blocks).wait().ok());
  CHECK(node.cache.finish_write(*session).wait()->count(Code::ok) == 6);
  CHECK(serves(leader.cache, keys));
  CHECK(node.cache.flush().wait().ok());
  CHECK(cluster.leaks().empty());
}

TEST_CASE_METHOD(TwoDisks, "a removal names a node's disk that is away, which catches up later") {
  second.unplug();
  Node& node = start({&first, &second});
  CHECK(hits(keys) == 6);
  const Result<Report> removed = leader.cache.remove(doomed).wait();
  CHECK(removed.code() == Code::incomplete);
  CHECK_THAT(removed.message(), Catch::Contains("/second"));

  second.plug_in();
  cluster.advance(2s);
  CHECK(hits(doomed) == 0);
  CHECK(serves(leader.cache, spared));
  CHECK(leader.cache.remove(doomed).wait().ok());
  stop(node);
  start({&first, &second});
  CHECK(leader.cache.remove(doomed).wait().ok());
  CHECK((hits(doomed) == 0 && hits(spared) == 6));
}

TEST_CASE_METHOD(TwoDisks,
                 "a disk that has left a node's list is waited for until it is forgotten") {
  Node& node = start({&first});
  CHECK(leader.cache.remove(doomed).wait().code() == Code::incomplete);
  REQUIRE(leader.forget_disk("disk-2").ok());
  CHECK(leader.cache.remove(doomed).wait().ok());
  CHECK(hits(spared) == 3);
  stop(node);

  const bool returns_alone = GENERATE(false, true);
  returns_alone ? start({&second}) : start({&first, &second});
  CHECK((hits(doomed) == 0 && hits(spared) == 3));
}

TEST_CASE_METHOD(TwoDisks, "a disk that was away while its node dropped all blocks drops its own") {
  REQUIRE(leader.cache.remove(doomed).wait().code() == Code::incomplete);
  REQUIRE(leader.cache.remove(chain(9, 50'000)).wait().code() == Code::incomplete);
  second.unplug();
  start({&first, &second});
  second.plug_in();
  cluster.advance(2s);
  CHECK(hits(keys) == 0);
}

TEST_CASE("a disk from another node does not vouch for removals that its new host has missed") {
  SimDisk first;
  SimDisk second;
  SimDisk moved;
  SimDisk leaders;
  second.path = "/second";
  moved.path = "/moved";
  const auto keys = chain(1, 12);
  {
    SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
    Node& leader = cluster.add({.disk = &leaders});
    Node& absent = cluster.add({.disks = {&first, &second}});
    REQUIRE((put(absent.cache, keys).ok() && absent.cache.flush().wait().ok()));
    TwoDisks::stop(absent);
    const Cache& cache = cluster.add({.disk = &moved}).cache;
    REQUIRE((put(cache, chain(2, 1)).ok() && cache.flush().wait().ok()));
    REQUIRE(leader.cache.remove(keys).wait().code() == Code::incomplete);
    REQUIRE((cache.flush().wait().ok() && leader.cache.flush().wait().ok()));
  }
  // The three disks meet outside the cluster, where nothing tells the first two of the removal.
  {
    World world({.disks = {&first, &second, &moved}});
    const Cache cache = world.open(spec_of(4_KiB));
    REQUIRE((serves(cache, keys) && cache.flush().wait().ok()));
    world.advance(1s);
  }
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts, 2);
  cluster.add({.disk = &leaders});
  const Cache& cache = cluster.add({.disks = {&first, &second, &moved}}).cache;
  CHECK(cache.match(keys, Query::batch()).wait()->count(Code::ok) == 0);
}

}  // namespace
}  // namespace kvactor::test
