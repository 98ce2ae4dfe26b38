#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/actors/store/rig.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

/// Two keepers with the store, and an engine without a pool.
struct Deployment {
  Deployment(const std::shared_ptr<SimBucket>& bucket, Spread spread, std::uint64_t seed = 1)
      : cluster(spec_of(stored_block_bytes), spread, seed),
        keeper(cluster.add({.is_keeper = true, .bucket = bucket})),
        second_keeper(cluster.add({.is_keeper = true, .bucket = bucket})),
        engine(cluster.add({.pool_bytes = 0})) {}

  SimCluster cluster;
  Node& keeper;
  Node& second_keeper;
  Node& engine;
};

}  // namespace

TEST_CASE("An engine without a pool hits what another cluster has flushed, through a keeper") {
  const auto bucket = std::make_shared<SimBucket>();
  const Spread spread = GENERATE(Spread::one_host, Spread::many_hosts);
  // The second chain is larger than a keeper's pool.
  const auto keys = chain(1, GENERATE(3, 1200));
  {
    SimCluster first(spec_of(stored_block_bytes), spread);
    first.add({.pool_bytes = 64_MiB, .is_keeper = true, .bucket = bucket});
    const Cache& cache = first.add({.pool_bytes = 0}).cache;
    REQUIRE((put(cache, keys).ok() && cache.flush().wait().ok()));
  }
  Deployment fresh(bucket, spread);
  CHECK(prefix(fresh.engine.cache, chain(1, 2000)) == keys.size());
  CHECK(fresh.engine.cache.inspect(keys).wait()->block_tiers.back() == Tier::store);
  CHECK(serves(fresh.engine.cache, keys));
  CHECK(fresh.engine.statistics().hits.store == keys.size());
  CHECK(fresh.engine.statistics().hits.peer == 0);
  CHECK(fresh.cluster.leaks().empty());
}

TEST_CASE("A node with a store asks other nodes first") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 8);
  Site(bucket).store(keys);
  SimCluster cluster(spec_of(stored_block_bytes), GENERATE(Spread::one_host, Spread::many_hosts));
  Node& reader = cluster.add({.bucket = bucket});
  REQUIRE(put(cluster.add().cache, std::span(keys).subspan(2, 4)).ok());

  SECTION("and the store for the rest") {
    CHECK(prefix(reader.cache, keys) == 8);
    CHECK(serves(reader.cache, keys));
    CHECK(reader.statistics().hits.peer == 4);
    CHECK(reader.statistics().hits.store == 4);
  }
  SECTION("and has their blocks although the store hangs") {
    reader.frozen_actor = "store_io";
    Codes expected(8, Code::miss);
    std::fill_n(expected.begin() + 2, 4, Code::ok);
    CHECK(load_codes(reader.cache, keys) == expected);
    reader.frozen_actor.clear();
  }
  CHECK(cluster.leaks().empty());
}

TEST_CASE("A cluster applies each marker once, whoever wrote it") {
  const auto bucket = std::make_shared<SimBucket>();
  Deployment site(bucket, GENERATE(Spread::one_host, Spread::many_hosts), GENERATE(1, 2, 3, 4));
  const Cache& cache = site.engine.cache;
  REQUIRE((put(cache, chain(1, 4)).ok() && cache.flush().wait().ok()));

  const Result<Epoch> epoch = cache.reset().wait();
  CHECK((epoch.ok() && epoch->counter == 1));
  CHECK(prefix(cache, chain(1, 4)) == 0);
  REQUIRE(cache.remove(chain(2, 4)).wait().ok());
  REQUIRE(put(cache, chain(2, 4)).ok());
  site.cluster.advance(poll_time);
  site.cluster.add({.is_keeper = true, .bucket = bucket});
  site.cluster.advance(poll_time);
  CHECK(serves(cache, chain(2, 4)));
  CHECK(site.engine.statistics().hits.store == 0);

  // A pool without a store follows another cluster's removal too.
  Node& plain = site.cluster.add();
  REQUIRE(put(plain.cache, chain(3, 4)).ok());
  REQUIRE(Site(bucket).cache.remove(chain(3, 4)).wait().ok());
  site.cluster.advance(poll_time);
  CHECK(prefix(plain.cache, chain(3, 4)) == 0);
  CHECK(cache.reset().wait()->counter == 2);
  CHECK(site.cluster.leaks().empty());
}

TEST_CASE("A keeper that starts first does not repeat markers that the others' disks have had") {
  const auto bucket = std::make_shared<SimBucket>();
  SimDisk disk;
  SimCluster cluster(spec_of(stored_block_bytes), Spread::one_host);
  Node& first = cluster.add({.disk = &disk, .bucket = bucket});
  REQUIRE(first.cache.reset().wait().ok());
  REQUIRE(first.cache.remove(chain(1, 4)).wait().ok());
  REQUIRE((put(first.cache, chain(1, 4)).ok() && first.cache.flush().wait().ok()));
  first.kill();

  cluster.add({.bucket = bucket});
  cluster.advance(poll_time);
  Node& restarted = cluster.add({.disk = &disk, .bucket = bucket});
  CHECK(serves(restarted.cache, chain(1, 4)));
  CHECK(restarted.statistics().hits.disk == 4);
}

TEST_CASE("A disk that has applied a marker outside its cluster does not hide it from the others") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 4);
  SimDisk travelling;
  SimDisk staying;
  {
    SimCluster cluster(spec_of(stored_block_bytes), Spread::many_hosts);
    Node& first = cluster.add({.disk = &travelling, .bucket = bucket});
    const Cache& cache = cluster.add({.disk = &staying, .bucket = bucket}).cache;
    if (GENERATE(false, true)) REQUIRE(cache.remove(chain(2, 1)).wait().ok());
    REQUIRE((put(first.cache, chain(3, 1)).ok() && first.cache.flush().wait().ok()));
    REQUIRE((put(cache, keys).ok() && cache.flush().wait().ok()));
  }
  {
    const Site alone(bucket, {.disk = &travelling});
    REQUIRE(alone.cache.remove(keys).wait().ok());
    alone.store(chain(4, 1));
  }
  // A disk that is added beside it afterwards learns of the marker too.
  SimDisk added(2);
  added.path = "/added";
  SimDisk* const ahead = GENERATE(false, true) ? &added : &travelling;
  if (ahead == &added) Site(bucket, {.disks = {&travelling, &added}}).store(chain(5, 1));

  SimCluster cluster(spec_of(stored_block_bytes), Spread::many_hosts, 2);
  const bool leads = GENERATE(true, false);
  Node& first = cluster.add({.disk = leads ? ahead : &staying, .bucket = bucket});
  Node& second = cluster.add({.disk = leads ? &staying : ahead, .bucket = bucket});
  cluster.advance(poll_time);
  for (const Node* node : {&first, &second}) {
    CHECK(load_codes(node->cache, keys) == Codes(keys.size(), Code::miss));
    CHECK(serves(node->cache, chain(3, 1)));
  }
}

TEST_CASE("A removal is incomplete while the cluster cannot reach its store") {
  const auto bucket = std::make_shared<SimBucket>();
  SimCluster cluster(spec_of(stored_block_bytes), Spread::one_host);
  Node& engine = cluster.add({.pool_bytes = 0});
  Node& keeper = cluster.add({.is_keeper = true, .bucket = bucket});
  REQUIRE((put(engine.cache, chain(1, 4)).ok() && engine.cache.flush().wait().ok()));
  const bool is_reset = GENERATE(true, false);
  const auto remove = [&] {
    return is_reset ? engine.cache.reset().wait().status()
                    : engine.cache.remove(chain(1, 4)).wait().status();
  };

  SECTION("because the store hangs") {
    keeper.frozen_actor = "store_io";
    const Status status = remove();
    CHECK((status.code() == Code::incomplete && names_store(status)));
    CHECK(prefix(engine.cache, chain(1, 4)) == 0);
    keeper.frozen_actor.clear();
    CHECK(remove().ok());
  }
  SECTION("because no node with the store is there, until the store is forgotten") {
    keeper.kill();
    cluster.advance(100s);
    const Status status = remove();
    CHECK((status.code() == Code::incomplete && names_store(status)));
    CHECK(engine.forget_disk(SimBucket::url).ok());
    CHECK(remove().ok());
  }
}

TEST_CASE("A node does not start with a store that cannot work, or with a second one") {
  const auto bucket = std::make_shared<SimBucket>();
  SimCluster cluster(spec_of(stored_block_bytes), Spread::one_host);
  cluster.add();
  SECTION("access is refused") {
    bucket->is_down = true;
    bucket->refusal = {Code::bad_credential, "access is denied"};
    const Status status = cluster.add({.bucket = bucket}).status;
    CHECK((status.code() == Code::bad_credential && names_store(status)));
  }
  SECTION("the server has no conditional writes") {
    bucket->ignores_conditions = true;
    CHECK(cluster.add({.bucket = bucket}).status.code() == Code::invalid_config);
  }
  SECTION("the cluster has another store") {
    REQUIRE(cluster.add({.bucket = bucket}).status.ok());
    const Status status = cluster.add({.bucket = bucket, .store_url = "s3://other"}).status;
    CHECK((status.code() == Code::incompatible && names_store(status)));
  }
  SECTION("but it starts while the store is away, with a warning") {
    bucket->is_down = true;
    const Node& node = cluster.add({.bucket = bucket});
    CHECK(node.status.ok());
    CHECK(node.warnings.size() == 1);
  }
}

TEST_CASE("Loads that wait for the store hold up no load of a keeper's own blocks") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 400);
  Site(bucket).store(keys);
  SimCluster cluster(spec_of(stored_block_bytes), GENERATE(Spread::one_host, Spread::many_hosts));
  Node& keeper = cluster.add({.pool_bytes = 4_MiB, .is_keeper = true, .bucket = bucket});
  const Cache& cache = cluster.add({.pool_bytes = 0, .runs_short_calls = false}).cache;
  REQUIRE((put(cache, chain(2, 8)).ok() && cache.flush().wait().ok()));

  keeper.frozen_actor = "store_io";
  std::vector<Blocks> buffers(6, Blocks(keys.size(), stored_block_bytes));
  std::vector<Operation<Report>> loads;
  loads.reserve(buffers.size());
  for (Blocks& each : buffers) loads.push_back(cache.load(keys, each));
  cluster.advance(10ms);
  const Duration before = cluster.elapsed();
  CHECK(serves(cache, chain(2, 8)));
  CHECK(cluster.elapsed() - before < 10ms);
  for (const auto& load : loads) CHECK(load.wait()->codes == Codes(keys.size(), Code::miss));
  keeper.frozen_actor.clear();
  CHECK(cluster.leaks().empty());
}

TEST_CASE("A keeper that has not listed a marker yet leaves out only what that removes") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 6);
  Site(bucket).store(keys);
  SimCluster cluster(spec_of(stored_block_bytes), Spread::many_hosts);
  Node& remover = cluster.add({.bucket = bucket});
  Node& behind = cluster.add({.bucket = bucket});
  behind.frozen_actor = "store_io";
  const auto removed = std::span(keys).subspan(4);
  REQUIRE(remover.cache.remove(removed).wait().ok());
  CHECK(prefix(behind.cache, keys) == 4);

  // Its index still has the removed blocks, and their new bytes must be uploaded all the same.
  REQUIRE(put(behind.cache, removed, {}, 1).ok());
  behind.frozen_actor.clear();
  REQUIRE(behind.cache.flush().wait().ok());
  CHECK(serves(Site(bucket).cache, removed, 1));
}

}  // namespace kvactor::test
