// A keeper that takes the lead over, and a frozen leader that is replaced.

#include "core/cluster/succession.hpp"

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

const NodeOptions serving{.is_keeper = true, .seeks_lead = true};

bool is_leading(const Node& node) {
  return node.statistics().cluster.is_leader;
}

/// Counts how often a node begins to lead.
struct Terms {
  Terms(SimCluster& cluster, const Node& node) : cluster_(cluster), has_led_(is_leading(node)) {
    cluster.after_each_move([this, &node] {
      if (!std::exchange(has_led_, is_leading(node)) && has_led_) ++count;
    });
  }
  Terms(const Terms&) = delete;
  Terms& operator=(const Terms&) = delete;
  ~Terms() { cluster_.after_each_move(nullptr); }

  int count = 0;

 private:
  SimCluster& cluster_;
  bool has_led_;
};

TEST_CASE("a keeper has the lead and the engines by the time that it has started") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host, GENERATE(range(1U, 6U)));
  const std::array engines{&cluster.add(), &cluster.add(), &cluster.add()};
  REQUIRE(put(engines[0]->cache, chain(1, 3)).ok());
  const Terms of_bystander(cluster, *engines[1]);

  const Node& keeper = cluster.add(serving);
  CHECK(is_leading(keeper));
  CHECK(keeper.statistics().cluster.nodes == 4);
  cluster.run_until_idle();
  CHECK(serves(engines[2]->cache, chain(1, 3)));
  CHECK(engines[1]->cache.remove(chain(1, 3)).wait().ok());
  CHECK(of_bystander.count == 0);
  for (const Node* engine : engines) CHECK((!is_leading(*engine) && engine->warnings.empty()));
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a load that is in flight during a hand-over ends under the keeper") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host, GENERATE(range(1U, 6U)));
  cluster.add();
  Node& holder = cluster.add();
  Node& reader = cluster.add();
  const auto keys = chain(1, 3);
  REQUIRE(put(holder.cache, keys).ok());
  holder.frozen_actor = "lender";
  Blocks blocks(keys.size(), 4_KiB);
  const auto load = reader.cache.load(keys, blocks, {.timeout = 10s});
  cluster.run_until_idle();
  reader.frozen_actor = "borrower";

  REQUIRE(is_leading(cluster.add(serving)));
  cluster.run_until_idle();
  holder.frozen_actor.clear();
  reader.frozen_actor.clear();
  CHECK(load.wait().ok());
  CHECK(blocks.holds(keys));
}

TEST_CASE("a keeper leaves the lead to another keeper, and gets it when that one has gone") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host, GENERATE(range(1U, 4U)));
  cluster.add();
  Node& first = cluster.add(serving);
  const Node& second = cluster.add(serving);
  const Terms of_second(cluster, second);
  cluster.advance(5 * peer_timeout);
  CHECK(is_leading(first));
  CHECK(of_second.count == 0);

  first.kill();
  cluster.advance(peer_timeout);
  CHECK(is_leading(second));
  CHECK(second.statistics().cluster.nodes == 2);
}

TEST_CASE("a frozen engine holds a hand-over up only briefly, and the keeper knows of it") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  const Node& engine = cluster.add();
  cluster.add().is_frozen = true;
  CHECK(is_leading(cluster.add(serving)));
  CHECK(engine.cache.reset().wait().code() == Code::incomplete);
}

TEST_CASE("a keeper that cannot take the lead stops asking for it") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  const Node& engine = cluster.add({.pool_bytes = 0});
  const Terms of_engine(cluster, engine);
  NodeOptions hampered = serving;
  hampered.starts_without_leader = hampered.loses_elections = true;
  cluster.add(hampered);
  cluster.advance(20 * peer_timeout);
  CHECK(of_engine.count == core::cluster::Succession::max_tries);
  CHECK(engine.warnings.empty());
  CHECK(put(engine.cache, chain(1, 2)).ok());
}

TEST_CASE("the nodes of a frozen leader go on within the timeout, and it joins them later") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host, GENERATE(range(1U, 4U)));
  cluster.replaces_frozen_leader = true;
  Node& keeper = cluster.add(serving);
  const std::array engines{&cluster.add(), &cluster.add()};
  REQUIRE(put(engines[0]->cache, chain(1, 3)).ok());
  keeper.is_frozen = true;
  cluster.advance(peer_timeout + 100ms);
  CHECK(is_leading(*engines[0]) != is_leading(*engines[1]));
  CHECK(serves(engines[1]->cache, chain(1, 3)));

  keeper.is_frozen = false;
  cluster.advance(peer_timeout);
  CHECK(is_leading(keeper));
  CHECK(engines[0]->cache.remove(chain(1, 3)).wait().ok());
}

TEST_CASE("a leader that was replaced while it was frozen calls no removal ok") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.replaces_frozen_leader = true;
  Node& former = cluster.add();
  former.is_frozen = true;
  const Node& next = cluster.add();
  REQUIRE(is_leading(next));
  REQUIRE(put(next.cache, chain(1, 2)).ok());

  // The clock stands still, so the former leader holds no election before it answers.
  former.is_frozen = false;
  const Status answer = GENERATE(false, true) ? former.cache.reset().wait().status()
                                              : former.cache.remove(chain(1, 2)).wait().status();
  REQUIRE(is_leading(former));
  CHECK(answer.code() == Code::incomplete);
  CHECK_THAT(answer.message(), says("still leads"));
  cluster.advance(peer_timeout);
  CHECK(prefix(next.cache, chain(1, 2)) == 0);
}

TEST_CASE("a leader that is replaced while it spreads a removal does not call that ok") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.replaces_frozen_leader = true;
  Node& former = cluster.add();
  former.frozen_actor = "membership";
  const Operation<Report> removal = former.cache.remove(chain(1, 2), {.timeout = 1h});
  cluster.run_until_idle();
  former.is_frozen = true;
  REQUIRE(is_leading(cluster.add()));

  former.is_frozen = false;
  former.frozen_actor.clear();
  CHECK(removal.wait().code() == Code::incomplete);
}

TEST_CASE("a leader that wakes after its successor has come and gone reads the records again") {
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  cluster.replaces_frozen_leader = true;
  Node& former = cluster.add();
  REQUIRE(put(former.cache, chain(1, 2)).ok());
  former.is_frozen = true;
  Node& next = cluster.add({.disk = &disk});
  CHECK(next.cache.remove(chain(2, 1)).wait().code() == Code::incomplete);
  cluster.advance(31 * peer_timeout);
  REQUIRE(next.cache.remove(chain(1, 2)).wait().ok());
  next.kill();

  former.is_frozen = false;
  cluster.advance(peer_timeout);
  CHECK(is_leading(former));
  CHECK(prefix(former.cache, chain(1, 2)) == 0);
  CHECK_THAT(former.cache.reset().wait().message(), says("disk-1"));
}

}  // namespace
}  // namespace kvactor::test
