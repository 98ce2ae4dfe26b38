// Nodes and leaders that die, freeze and return.

#include <deque>

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a reader that is paused past every timeout gets exact bytes or an error") {
  const bool owner_churns = GENERATE(false, true);
  SimCluster cluster(spec_of(64_KiB), Spread::one_host);
  cluster.add({.pool_bytes = 0});
  Node& owner = cluster.add({.pool_bytes = 1100_KiB});
  Node& reader = cluster.add({.runs_short_calls = GENERATE(false, true)});
  const auto keys = chain(1, 2);
  REQUIRE(put(owner.cache, keys).ok());
  Blocks blocks(keys.size(), 64_KiB);
  reader.frozen_actor = "copy_stream";
  auto load = reader.cache.load(keys, blocks, {.timeout = 1h});
  cluster.run_until_idle();
  reader.is_frozen = true;
  cluster.advance(5s);
  for (std::uint64_t number = 2; owner_churns && number < 60; ++number) {
    REQUIRE(put(owner.cache, chain(number, 4)).ok());
  }
  owner.kill();

  reader.is_frozen = false;
  reader.frozen_actor.clear();
  CHECK(load.wait_layer(0).ok() == !owner_churns);
  CHECK(load.wait()->count(Code::ok) == (owner_churns ? 0 : 2));
  CHECK(blocks.holds(keys) == !owner_churns);
}

TEST_CASE("a load that times out while its bytes are on their way leaves the buffers alone") {
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  const Node& owner = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 1_MiB});
  const auto keys = chain(1, 3);
  REQUIRE(put(owner.cache, keys).ok());
  cluster.streams().trickle(1_KiB);
  Blocks blocks(keys.size(), 64_KiB);
  const auto load = reader.cache.load(keys, blocks, {.timeout = 10ms});
  cluster.run_until_idle();
  REQUIRE(cluster.streams().bytes_in_flight() != 0);
  REQUIRE(load.wait().code() == Code::sdk_timeout);
  for (std::uint64_t number = 2; number < 12; ++number) {
    REQUIRE(put(reader.cache, chain(number, 3)).ok());
  }
  cluster.streams().trickle(SIZE_MAX);
  cluster.run_until_idle();
  CHECK(all_are(blocks.all(), untouched));
  for (std::uint64_t number = 2; number < 12; ++number) {
    CHECK(serves(reader.cache, chain(number, prefix(reader.cache, chain(number, 3)))));
  }
  CHECK(cluster.leaks().empty());
}

TEST_CASE(
    "a block that is damaged on its way is never loaded or kept, and another holder is asked") {
  const bool has_second_holder = GENERATE(false, true);
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  const Node& owner = cluster.add();
  const Node& second = cluster.add();
  Node& reader = cluster.add();
  const auto keys = chain(1, 2);
  REQUIRE(put(owner.cache, keys).ok());
  if (has_second_holder) REQUIRE(serves(second.cache, keys));
  cluster.run_until_idle();
  cluster.streams().flip_bit_after(32_KiB);
  Blocks blocks(keys.size(), 64_KiB);
  const auto loaded = reader.cache.load(keys, blocks).wait();
  CHECK(loaded.code() == (has_second_holder ? Code::ok : Code::checksum_mismatch));
  CHECK(reader.statistics().cluster.checksum_failures == 1);
  CHECK(reader.parts_in_pool() == (has_second_holder ? 2 : 0));
  CHECK(serves(reader.cache, keys));
}

TEST_CASE("a stalled stream fails its load soon, although others from its sender go on") {
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  const Node& owner = cluster.add();
  const Node& reader = cluster.add();
  for (std::uint64_t number = 0; number < 4; ++number) {
    REQUIRE(put(owner.cache, chain(number, 1)).ok());
  }
  cluster.streams().stall_one_after(32_KiB);
  Blocks blocks(1, 64_KiB);
  auto load = reader.cache.load(chain(0, 1), blocks, {.timeout = 1h});
  for (std::uint64_t number = 1; number < 4; ++number) {
    cluster.advance(peer_timeout / 4);
    REQUIRE(serves(reader.cache, chain(number, 1)));
  }
  cluster.advance(peer_timeout);
  REQUIRE(load.ready());
  CHECK(load.wait().code() == Code::unreachable);
  cluster.advance(peer_timeout);
  CHECK(serves(reader.cache, chain(0, 1)));
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a load that waits behind others on a slow link is not taken for lost") {
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  const Node& owner = cluster.add();
  const Node& reader = cluster.add();
  cluster.streams().trickle(1_KiB);
  std::deque<Blocks> buffers;
  std::vector<Load> loads;
  for (std::uint64_t number = 0; number < 9; ++number) {
    REQUIRE(put(owner.cache, chain(number, 1)).ok());
    buffers.emplace_back(1, 64_KiB);
    loads.push_back(reader.cache.load(chain(number, 1), buffers.back(), {.timeout = 1h}));
    cluster.run_until_idle();
  }
  while (cluster.streams().bytes_in_flight() != 0) {
    cluster.advance(peer_timeout / 4);
    cluster.streams().trickle(8_KiB);
    cluster.run_until_idle();
  }
  for (Load& load : loads) CHECK(load.wait().ok());
}

TEST_CASE("the pool of a dead neighbour is unmapped by an actor that nothing waits for") {
  SimCluster cluster(spec_of(64_KiB), Spread::one_host);
  Node& reader = cluster.add();
  Node& owner = cluster.add();
  REQUIRE(put(owner.cache, chain(1, 2)).ok());
  REQUIRE(serves(reader.cache, chain(1, 2)));
  reader.frozen_actor = "unmapper";
  owner.kill();
  cluster.advance(4 * peer_timeout);
  CHECK(owner.is_pool_mapped());
  reader.frozen_actor.clear();
  cluster.run_until_idle();
  CHECK(!owner.is_pool_mapped());
}

TEST_CASE("the pool of a neighbour that comes and goes between two rosters is unmapped") {
  SimCluster cluster(spec_of(64_KiB), Spread::one_host);
  const Node& reader = cluster.add();
  Node& bystander = cluster.add();
  Node& owner = cluster.add({.starts_without_leader = true, .is_cut_off = true});
  REQUIRE(put(owner.cache, chain(1, 2)).ok());
  owner.is_frozen = true;
  owner.is_cut_off = false;
  cluster.advance(peer_timeout);
  // This causes a roster, and the next one comes only after a pause.
  bystander.kill();
  cluster.run_until_idle();

  owner.is_frozen = false;
  cluster.run_until_idle();
  REQUIRE(serves(reader.cache, chain(1, 2)));
  REQUIRE(reader.statistics().cluster.nodes == 1);
  owner.kill();
  // Sooner than a pool that no roster explains is let go of.
  cluster.advance(peer_timeout * 3 / 4);
  CHECK(!owner.is_pool_mapped());
}

TEST_CASE("a pool is unmapped at whichever step of a load its owner is dropped") {
  bool has_loaded = false;
  for (int steps = 0; !has_loaded; ++steps) {
    CAPTURE(steps);
    SimCluster cluster(spec_of(64_KiB), Spread::one_host);
    Node& reader = cluster.add();
    Node& owner = cluster.add();
    REQUIRE(put(owner.cache, chain(1, 1)).ok());
    cluster.run_until_idle();
    Blocks block(1, 64_KiB);
    const auto load = reader.cache.load(chain(1, 1), block, {.timeout = 1min});
    for (int step = 0; step < steps; ++step) cluster.step();
    has_loaded = load.ready();

    reader.frozen_actor = "borrower";
    owner.is_cut_off = true;
    cluster.advance(2 * peer_timeout);
    reader.frozen_actor.clear();
    cluster.run_until_idle();
    owner.kill();
    cluster.advance(2 * peer_timeout);
    REQUIRE(!owner.is_pool_mapped());
  }
}

TEST_CASE("a shutdown does not wait for long for a neighbour's pool to be unmapped") {
  SimCluster cluster(spec_of(64_KiB), Spread::one_host);
  const Node& owner = cluster.add();
  Node& reader = cluster.add();
  REQUIRE(put(owner.cache, chain(1, 2)).ok());
  REQUIRE(serves(reader.cache, chain(1, 2)));
  reader.frozen_actor = "unmapper";
  const Duration before = cluster.elapsed();
  reader.runtime.shutdown();
  CHECK(cluster.elapsed() - before == 2s);
  reader.frozen_actor.clear();
}

TEST_CASE("a slow reader keeps only its share of an owner's pool, and others are served") {
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  const Node& owner = cluster.add({.pool_bytes = 4_MiB});
  Node& slow = cluster.add();
  const Node& other = cluster.add();
  std::deque<Blocks> buffers;
  std::vector<Load> loads;
  cluster.streams().buffer_bytes = 16_KiB;
  cluster.streams().trickle(1_KiB);
  for (std::uint64_t number = 0; number < 15; ++number) {
    REQUIRE(put(owner.cache, chain(number, 4)).ok());
    loads.push_back(slow.cache.load(chain(number, 4), buffers.emplace_back(4, 64_KiB)));
  }
  cluster.run_until_idle();
  slow.are_streams_cut = true;
  cluster.streams().trickle(SIZE_MAX);
  const Duration before = cluster.elapsed();
  CHECK(put(owner.cache, chain(99, 44))->count(Code::ok) == 44);
  CHECK(serves(other.cache, chain(99, 44)));
  CHECK(cluster.elapsed() == before);
  for (Load& load : loads) CHECK(!load.wait().ok());
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a frozen sender keeps only a share of a reader's pool, and others are read") {
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  const Node& healthy = cluster.add();
  Node& stuck = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 2_MiB});
  REQUIRE(put(healthy.cache, chain(99, 8)).ok());
  std::deque<Blocks> buffers;
  std::vector<Load> loads;
  cluster.streams().trickle(1_KiB);
  for (std::uint64_t number = 0; number < 15; ++number) {
    REQUIRE(put(stuck.cache, chain(number, 2)).ok());
    loads.push_back(reader.cache.load(chain(number, 2), buffers.emplace_back(2, 64_KiB)));
  }
  cluster.run_until_idle();
  stuck.is_frozen = stuck.are_streams_cut = true;
  cluster.streams().trickle(SIZE_MAX);
  for (Load& load : loads) CHECK(!load.wait().ok());
  cluster.advance(peer_timeout);
  CHECK(serves(reader.cache, chain(99, 8)));
}

TEST_CASE("a dead writer's keys are written elsewhere, and its finish is refused") {
  const Duration expiry = GENERATE(as<Duration>(), 200ms, 10s);
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts, GENERATE(1, 2, 3, 4));
  const Node& other = cluster.add();
  Node& writer = cluster.add();
  const auto keys = chain(1, 3);
  const auto session = writer.cache.begin_write(keys, expiry).wait();
  Blocks late(keys, 4_KiB, 1);
  REQUIRE(writer.cache.write(*session, late).wait().ok());
  writer.is_frozen = true;
  auto finish = writer.cache.finish_write(*session, {.timeout = 1h});
  CHECK(put(other.cache, keys)->count(Code::being_written) == 3);
  cluster.advance(expiry);
  CHECK(put(other.cache, keys)->count(Code::ok) == 3);

  writer.is_frozen = false;
  CHECK(finish.wait().code() == Code::session_ended);
  cluster.advance(1s);
  CHECK(writer.parts_in_pool() == 0);
  CHECK(serves(writer.cache, keys));
}

TEST_CASE("calls to a lost node end on time and then fail at once, and other hits go on") {
  enum class Loss : std::uint8_t { killed, frozen, cut_off, streams_cut };
  const Loss loss = GENERATE(Loss::killed, Loss::frozen, Loss::cut_off, Loss::streams_cut);
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& healthy = cluster.add();
  Node& lost = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 0});
  REQUIRE(put(healthy.cache, chain(1, 2)).ok());
  REQUIRE(put(lost.cache, chain(2, 2)).ok());
  if (loss == Loss::killed) lost.kill();
  lost.is_frozen = loss == Loss::frozen;
  lost.is_cut_off = loss == Loss::cut_off;
  lost.are_streams_cut = loss == Loss::streams_cut;

  const Duration lost_at = cluster.elapsed();
  Blocks blocks(2, 4_KiB);
  for (Duration took = 1ms; took != 0ms;) {
    const Duration before = cluster.elapsed();
    REQUIRE(before - lost_at <= peer_timeout + 100ms);
    CHECK(serves(reader.cache, chain(1, 2)));
    CHECK(!reader.cache.load(chain(2, 2), blocks, {.timeout = 100ms}).wait().ok());
    took = cluster.elapsed() - before;
    CHECK(took <= 100ms);
  }

  lost.is_frozen = lost.is_cut_off = lost.are_streams_cut = false;
  cluster.advance(2 * peer_timeout);
  CHECK(serves(reader.cache, chain(2, 2)) == (loss != Loss::killed));
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a node serves its own blocks while its leader is silent, and shares them after") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& leader = cluster.add();
  const Node& node = cluster.add();
  REQUIRE(put(leader.cache, chain(1, 2)).ok());
  leader.is_frozen = true;
  for (const bool has_noticed : {false, true}) {
    const std::uint64_t number = has_noticed ? 3 : 2;
    const Duration before = cluster.elapsed();
    CHECK(put(node.cache, chain(number, 2), {.timeout = 100ms})->count(Code::ok) == 2);
    const auto found = node.cache.match(chain(number, 4)).wait();
    CHECK(found.ok());
    CHECK(found->blocks == 2);
    CHECK(serves(node.cache, chain(number, 2)));
    CHECK((cluster.elapsed() == before) == has_noticed);
    cluster.advance(3 * peer_timeout);
  }
  CHECK(!node.statistics().cluster.has_leader);
  CHECK(node.warnings.size() == 1);

  leader.is_frozen = false;
  cluster.advance(1s);
  CHECK(serves(leader.cache, chain(3, 2)));
  CHECK(serves(node.cache, chain(1, 2)));
}

TEST_CASE("a new leader rebuilds the directory, and a match in flight is asked of it") {
  const bool is_killed = GENERATE(false, true);
  SimCluster cluster(spec_of(64), Spread::one_host);
  Node& leader = cluster.add();
  Node& holder = cluster.add();
  const Node& reader = cluster.add();
  const auto keys = chain(1, 40'000);
  REQUIRE(put(holder.cache, keys).ok());
  leader.is_frozen = true;
  auto match = reader.cache.match(chain(1, 1), {.timeout = 1s});
  cluster.run_until_idle();
  holder.make_leader();
  leader.is_frozen = false;
  is_killed ? leader.kill() : leader.runtime.shutdown();
  CHECK(match.wait().ok());

  cluster.advance(100ms);
  CHECK(holder.statistics().cluster.is_leader);
  CHECK(reader.statistics().cluster.nodes == 2);
  CHECK(prefix(reader.cache, keys) == keys.size());
  CHECK(reader.cache.remove(chain(2, 1)).wait().code() ==
        (is_killed ? Code::incomplete : Code::ok));
  CHECK(reader.warnings.empty());
}

TEST_CASE("a save without a pool waits until a new leader knows the writer and the keeper") {
  SimCluster cluster(spec_of(4_KiB), Spread::one_host);
  Node& leader = cluster.add({.pool_bytes = 0});
  Node& next = cluster.add({.pool_bytes = 0});
  Node& keeper = cluster.add({.is_keeper = true});
  const Node& writer = cluster.add({.pool_bytes = 0});
  const bool is_leader_slow = GENERATE(false, true);
  Node& slow = is_leader_slow ? next : keeper;
  slow.frozen_actor = is_leader_slow ? "cluster_worker" : "meta_lookup";
  next.make_leader();
  leader.runtime.shutdown();
  cluster.advance(100ms);
  REQUIRE(writer.statistics().cluster.nodes == 3);

  Blocks blocks(chain(1, 2), 4_KiB);
  const auto save = writer.cache.save(chain(1, 2), blocks);
  const auto cancelled = writer.cache.save(chain(2, 2), blocks);
  cluster.advance(100ms);
  cancelled.cancel();
  cluster.run_until_idle();
  slow.frozen_actor.clear();
  CHECK(save.wait().ok());
  CHECK(serves(next.cache, chain(1, 2)));
  CHECK(put(next.cache, chain(2, 2))->count(Code::ok) == 2);
}

TEST_CASE("a shutdown does not wait for a frozen node") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& leader = cluster.add();
  Node& holder = cluster.add();
  const Node& node = cluster.add();
  REQUIRE(put(holder.cache, chain(1, 2)).ok());
  (GENERATE(false, true) ? leader : holder).is_frozen = true;
  Blocks blocks(2, 4_KiB);
  auto load = node.cache.load(chain(1, 2), blocks, {.timeout = 1h});
  auto removal = node.cache.remove(chain(2, 2), {.timeout = 1h});
  cluster.run_until_idle();
  const Duration before = cluster.elapsed();
  node.runtime.shutdown();
  CHECK(cluster.elapsed() - before < 1s);
  CHECK(load.wait().code() == Code::shut_down);
  CHECK(removal.wait().code() == Code::shut_down);
  cluster.advance(4 * peer_timeout);
  CHECK(!node.is_pool_mapped());
}

/// Random calls on small pools, while nodes freeze, are cut off, die and take the lead.
class Storm {
 public:
  explicit Storm(std::uint64_t seed)
      : random_(seed),
        cluster_(spec_of(block_bytes), seed % 2 == 0 ? Spread::one_host : Spread::many_hosts,
                 seed) {
    for (Node*& node : nodes_) node = &add();
  }

  void run() {
    for (int round = 0; round < 300; ++round) {
      call(*nodes_.at(random_() % nodes_.size()));
      if (random_() % 25 == 0) upset(nodes_.at(random_() % nodes_.size()));
      for (std::uint64_t steps = random_() % 150; steps != 0; --steps) cluster_.step();
      if (random_() % 8 == 0) cluster_.advance(1ms * (random_() % 900));
    }
    for (Node* node : nodes_) node->is_frozen = node->is_cut_off = node->are_streams_cut = false;
    CHECK(cluster_.leaks().empty());
    for (Call& each : calls_) {
      REQUIRE(each.operation->ready());
      const auto report = each.operation->wait();
      for (std::size_t block = 0; each.is_load && block < each.keys.size(); ++block) {
        if (report->codes[block] == Code::ok) CHECK(each.blocks.holds(block, each.keys[block]));
      }
    }
    const Node& writer = cluster_.add();
    REQUIRE(put(writer.cache, chain(7, 2))->count(Code::ok) == 2);
    for (const Node* node : nodes_) CHECK(serves(node->cache, chain(7, 2)));
  }

 private:
  static constexpr std::uint64_t block_bytes = 20_KiB;

  struct Call {
    std::vector<Key> keys;
    Blocks blocks;
    bool is_load = false;
    std::optional<Operation<Report>> operation{};
  };

  Node& add() {
    return cluster_.add(
        {.pool_bytes = random_() % 3 == 0 ? 0 : 400_KiB, .starts_without_leader = true});
  }

  void call(const Node& node) {
    const std::vector<Key> keys = random_chain(random_);
    const std::uint64_t kind = random_() % 20;
    Call& made = calls_.emplace_back(Call{keys, Blocks(keys, block_bytes), kind < 9});
    const Options options{.timeout = 1ms * (1 + random_() % 3000)};
    if (made.is_load) {
      made.blocks.clear();
      made.operation.emplace(node.cache.load(keys, made.blocks, options));
    } else if (kind < 17) {
      made.operation.emplace(node.cache.save(keys, made.blocks, options));
    } else if (kind == 17) {
      made.operation.emplace(node.cache.remove(keys, options));
    } else {
      made.operation.emplace(node.cache.match(keys, options));
      if (random_() % 4 == 0) node.cache.reset(options).then([](const auto&) {});
    }
    if (random_() % 15 == 0) made.operation->cancel();
  }

  void upset(Node*& node) {
    switch (random_() % 6) {
      case 0:
        node->is_frozen = !node->is_frozen;
        break;
      case 1:
        node->is_cut_off = !node->is_cut_off;
        break;
      case 2:
        node->are_streams_cut = !node->are_streams_cut;
        break;
      case 3:
        node->make_leader();
        break;
      case 4:
        node->kill();
        node = &add();
        break;
      default:
        for (Node* each : nodes_) each->is_frozen = each->is_cut_off = false;
    }
  }

  std::mt19937_64 random_;
  SimCluster cluster_;
  std::array<Node*, 4> nodes_{};
  std::deque<Call> calls_;
};

TEST_CASE("in a storm every call ends, no byte is wrong, nothing leaks, and the cluster heals") {
  const int seed = GENERATE(range(0, 24));
  CAPTURE(seed);
  Storm(seed).run();
}

}  // namespace
}  // namespace kvactor::test
