// Schedulers, workers and keepers.

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

const CacheSpec two_ranks = spec_of({{"tp0", 64_KiB}, {"tp1", 64_KiB}});

/// Each rank's bytes are its number's version.
Result<Report> write_part(const Node& worker, const std::string& token, std::span<const Key> keys,
                          int rank) {
  const auto joined = worker.cache.join_write(token, keys).wait();
  if (!joined) return joined.status();
  Blocks blocks(keys, 64_KiB, rank);
  return worker.cache.write(*joined, blocks, {.parts = {"tp" + std::to_string(rank)}}).wait();
}

bool serves_part(const Node& worker, std::span<const Key> keys, int rank) {
  Blocks blocks(keys.size(), 64_KiB);
  return worker.cache.load(keys, blocks, {.parts = {"tp" + std::to_string(rank)}}).wait().ok() &&
         blocks.holds(keys, rank);
}

TEST_CASE("a scheduler opens a session, workers write their parts, and it publishes them") {
  SimCluster cluster(two_ranks, GENERATE(Spread::one_host, Spread::many_hosts));
  const std::uint64_t worker_pool = GENERATE(as<std::uint64_t>(), 0, 16_MiB);
  // With a pool, the scheduler is also where the blocks of workers without one go.
  const std::uint64_t scheduler_pool = GENERATE(as<std::uint64_t>(), 0, 16_MiB);
  if (worker_pool + scheduler_pool == 0) cluster.add({.is_keeper = true});
  const Node& scheduler = cluster.add({.pool_bytes = scheduler_pool});
  const std::array workers{&cluster.add({.pool_bytes = worker_pool}),
                           &cluster.add({.pool_bytes = worker_pool})};
  const auto keys = chain(1, 40);

  const auto session = scheduler.cache.begin_write(keys, 10s).wait();
  for (const int rank : {0, 1}) {
    REQUIRE(write_part(*workers.at(rank), session->token(), keys, rank)->count(Code::ok) == 40);
  }
  CHECK(prefix(workers[0]->cache, keys) == 0);
  std::vector<bool> last(keys.size());
  last.back() = true;
  const auto finished = scheduler.cache.finish_write(*session, {.skip = last}).wait();
  CHECK(finished->count(Code::ok) == 39);
  CHECK(prefix(scheduler.cache, keys) == 39);
  for (const int rank : {0, 1}) CHECK(serves_part(*workers.at(rank), chain(1, 39), rank));
  CHECK(workers[0]->cache.inspect(keys).wait()->state(39) == PartState::absent);
  CHECK(cluster.leaks().empty());
}

TEST_CASE("what workers have written is freed however their session ends unfinished") {
  SimCluster cluster(two_ranks, Spread::one_host);
  const Node& other = cluster.add();
  Node& scheduler = cluster.add({.pool_bytes = 0});
  Node& worker = cluster.add();
  const auto keys = chain(1, 4);
  auto session = scheduler.cache.begin_write(keys, 1s).wait();
  const std::string token = session->token();
  REQUIRE(write_part(worker, token, keys, 0).ok());
  REQUIRE(worker.parts_in_pool() == 4);

  SECTION("dropped") {
    *session = WriteSession();
  }
  SECTION("the scheduler dies") {
    scheduler.kill();
  }
  SECTION("the scheduler leads, and dies") {
    scheduler.make_leader();
    cluster.advance(3s);
    session = scheduler.cache.begin_write(keys, 1h).wait();
    REQUIRE(write_part(worker, session->token(), keys, 0).ok());
    scheduler.kill();
  }
  SECTION("it expires, with the scheduler frozen") {
    scheduler.is_frozen = true;
    cluster.advance(1s);
  }
  SECTION("the cache is reset") {
    REQUIRE(other.cache.reset().wait().ok());
  }
  SECTION("the blocks are removed") {
    REQUIRE(other.cache.remove(keys).wait().ok());
    REQUIRE(write_part(worker, token, keys, 1).ok());
    CHECK(scheduler.cache.finish_write(*session).wait()->count(Code::voided) == 4);
  }
  cluster.advance(100ms);
  CHECK(worker.parts_in_pool() == 0);
  CHECK(put(other.cache, keys)->count(Code::ok) == 4);
}

TEST_CASE("a session whose worker has died publishes nothing of that worker's") {
  SimCluster cluster(two_ranks, Spread::one_host);
  const Node& scheduler = cluster.add({.pool_bytes = 0});
  const std::array workers{&cluster.add(), &cluster.add()};
  const auto keys = chain(1, 2);
  const auto session = scheduler.cache.begin_write(keys, 10s).wait();
  for (const int rank : {0, 1}) {
    REQUIRE(write_part(*workers.at(rank), session->token(), keys, rank).ok());
  }
  workers[1]->kill();
  CHECK(scheduler.cache.finish_write(*session).wait()->count(Code::unreachable) == 2);
  const auto states = scheduler.cache.inspect(keys).wait();
  CHECK(states->state(0, 0) == PartState::stored);
  CHECK(states->state(0, 1) == PartState::absent);
}

TEST_CASE("joining a session wrongly is an error that names the cause") {
  SimCluster cluster(two_ranks, Spread::one_host);
  const Node& scheduler = cluster.add();
  const Node& worker = cluster.add();
  const auto keys = chain(1, 2);
  const auto session = scheduler.cache.begin_write(keys, 10s).wait();
  const auto refusal = [](const Cache& cache, const std::string& token, std::span<const Key> its) {
    return cache.join_write(token, its).wait().message();
  };
  CHECK_THAT(refusal(worker.cache, "", keys), says("not the token"));
  CHECK_THAT(refusal(worker.cache, std::string(48, 'x'), keys), says("not the token"));
  CHECK_THAT(refusal(worker.cache, session->token(), chain(2, 2)), says("another key"));
  CHECK_THAT(refusal(worker.cache, session->token(), chain(1, 3)), says("block 2"));
  CHECK_THAT(refusal(*worker.runtime.open(spec_of(64)), session->token(), keys),
             says("another cache"));

  for (const Node* node : {&worker, &scheduler}) {
    const auto joined = node->cache.join_write(session->token(), keys).wait();
    CHECK(joined->token() == session->token());
    CHECK_THAT(node->cache.finish_write(*joined).wait().message(), says("where it was begun"));
  }
  CHECK(scheduler.cache.finish_write(*session).wait().code() == Code::not_written);
  CHECK_THAT(refusal(worker.cache, session->token(), keys), says("expired or was finished"));
}

TEST_CASE("a keeper's memory and disk outlive the engines, which prefer it to each other") {
  SimDisk disk;
  SimCluster cluster(spec_of(64_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  Node& bystander = cluster.add();
  Node& keeper = cluster.add({.pool_bytes = 4_MiB, .disk = &disk, .is_keeper = true});
  Node& engine = cluster.add({.pool_bytes = 0});
  // More than the staging, or the keeper, takes at a time.
  const auto keys = chain(1, 50);
  REQUIRE(put(engine.cache, keys)->count(Code::ok) == 50);
  CHECK(engine.parts_in_pool() == 0);
  CHECK(bystander.parts_in_pool() == 0);
  REQUIRE(engine.cache.flush().wait().ok());
  engine.kill();
  CHECK(serves(cluster.add({.pool_bytes = 0}).cache, keys));

  keeper.kill();
  cluster.add({.pool_bytes = 4_MiB, .disk = &disk, .is_keeper = true});
  CHECK(serves(bystander.cache, keys));
  CHECK(cluster.leaks().empty());
}

TEST_CASE("hits from a keeper are counted by the tier in which it had the blocks") {
  SimDisk disk;
  SimCluster cluster(two_ranks, GENERATE(Spread::one_host, Spread::many_hosts));
  const Node& engine = cluster.add({.pool_bytes = 0});
  Node& keeper = cluster.add({.disk = &disk, .is_keeper = true});
  const auto keys = chain(1, 5);
  REQUIRE(put(engine.cache, keys).ok());
  REQUIRE(engine.cache.flush().wait().ok());
  keeper.kill();
  cluster.add({.disk = &disk, .is_keeper = true});
  cluster.run_until_idle();
  const auto hits = [&engine] {
    const Statistics::Hits now = engine.statistics().hits;
    return std::array{now.peer, now.peer_memory, now.peer_disk};
  };
  using Hits = std::array<std::uint64_t, 3>;

  const Node& prefetcher = cluster.add();
  REQUIRE(prefetcher.cache.prefetch(chain(1, 1)).wait().ok());
  CHECK(prefetcher.statistics().hits.peer_disk == 0);
  REQUIRE(serves(engine.cache, chain(1, 2)));
  CHECK(hits() == Hits{2, 1, 1});
  // The third block then has one part in each of the keeper's tiers, which counts as disk.
  Blocks part(3, 64_KiB);
  REQUIRE(engine.cache.load(chain(1, 3), part, {.parts = {"tp1"}}).wait().ok());
  CHECK(hits() == Hits{5, 3, 2});
  REQUIRE(serves(engine.cache, keys));
  CHECK(hits() == Hits{10, 5, 5});
  CHECK(engine.statistics().hits.disk == 0);
  CHECK_THAT(*engine.runtime.metrics(), says("kvactor_peer_hit_blocks_total{tier=\"disk\"} 5\n"));
}

TEST_CASE("a load from a keeper's bad disk names the fault, and so does the keeper's log") {
  SimDisk disk;
  SimCluster cluster(spec_of(64_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  const bool is_unreadable = GENERATE(false, true);
  const Node& engine = cluster.add({.pool_bytes = 0});
  const NodeOptions keeper_options{.pool_bytes = 4_MiB, .disk = &disk, .is_keeper = true};
  Node& keeper = cluster.add(keeper_options);
  const auto keys = chain(1, 3);
  REQUIRE(put(engine.cache, keys).ok());
  REQUIRE(engine.cache.flush().wait().ok());
  keeper.kill();
  cluster.add(keeper_options);
  cluster.run_until_idle();

  constexpr std::uint64_t in_second_block = 96_KiB;
  if (is_unreadable) {
    disk.faults = [](const SimDisk::Call& call) {
      const bool covers =
          call.offset <= in_second_block && in_second_block < call.offset + call.size_bytes;
      return call.is(SimDisk::Action::read, ".data") && covers ? SimDisk::Fault::error
                                                               : SimDisk::Fault::none;
    };
  } else {
    disk.bytes(disk.names(".data").at(0)).at(in_second_block) ^= std::byte{1};
  }
  Blocks blocks(keys.size(), 64_KiB);
  const Code fault = is_unreadable ? Code::file_io_error : Code::checksum_mismatch;
  CHECK(engine.cache.load(keys, blocks).wait()->codes == Codes{Code::ok, fault, Code::ok});
  CHECK(engine.statistics().hits.peer_disk == 2);
  REQUIRE(disk.warnings.size() == 1);
  CHECK_THAT(disk.warnings[0], says(is_unreadable ? "could not read" : "damaged block"));
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a node without a pool spreads its chains over the keepers, or says that there is none") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& engine = cluster.add({.pool_bytes = 0});
  CHECK(put(engine.cache, chain(0, 1)).code() == Code::no_space);
  CHECK_THAT(put(engine.cache, chain(0, 1)).message(), says("no node of the cluster has a pool"));
  const std::array keepers{&cluster.add({.is_keeper = true}), &cluster.add({.is_keeper = true})};
  for (std::uint64_t number = 0; number < 40; ++number) {
    REQUIRE(put(engine.cache, chain(number, 2))->count(Code::ok) == 2);
  }
  for (Node* keeper : keepers) CHECK(keeper->parts_in_pool() >= 20);
}

TEST_CASE("a deposit of several chunks arrives whole") {
  constexpr std::uint64_t size_bytes = 700_KiB;
  SimCluster cluster(spec_of(size_bytes), Spread::one_host);
  cluster.add({.pool_bytes = 32_MiB, .is_keeper = true});
  const Node& engine = cluster.add({.pool_bytes = 0});
  REQUIRE(put(engine.cache, chain(1, 9)).ok());
  CHECK(serves(engine.cache, chain(1, 9)));
}

TEST_CASE(
    "a save to another host whose writer has given up and used its staging again is not stored") {
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  const Node& reader = cluster.add({.pool_bytes = 0});
  Node& keeper = cluster.add({.is_keeper = true});
  const Node& engine = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 2);
  const auto session = engine.cache.begin_write(keys, 60s).wait();
  keeper.frozen_actor = "link_server";
  Blocks blocks(keys, 64_KiB);
  auto write = engine.cache.write(*session, blocks, {.timeout = 30s});
  cluster.run_until_idle();
  write.cancel();
  REQUIRE(write.wait().code() == Code::cancelled);
  Blocks others(chain(2, 2), 64_KiB);
  auto save = engine.cache.save(chain(2, 2), others);
  cluster.run_until_idle();

  keeper.frozen_actor.clear();
  REQUIRE(save.wait().ok());
  CHECK(engine.cache.finish_write(*session).wait()->count(Code::not_written) == 2);
  CHECK(serves(reader.cache, chain(2, 2)));
}

}  // namespace
}  // namespace kvactor::test
