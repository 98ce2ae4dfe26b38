// Saves from a node without a pool, straight into slots that a neighbour has granted.

#include <deque>

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

/// A keeper with room for about thirty blocks, and two engines.
struct KeptHost {
  /// Saves enough blocks from `other` that every slot of the keeper is offered to them.
  void turn_pool_over() {
    for (std::uint64_t number = 100; number < 200; ++number) {
      REQUIRE(put(other.cache, chain(number, 1)).ok());
    }
  }
  /// Whether all that `turn_pool_over` has left in the pool has its own bytes.
  bool are_others_intact() {
    std::size_t kept = 0;
    for (std::uint64_t number = 100; number < 200; ++number) {
      if (prefix(other.cache, chain(number, 1)) == 0) continue;
      if (!serves(other.cache, chain(number, 1))) return false;
      ++kept;
    }
    return kept != 0;
  }
  /// Runs `meanwhile` when the writer is about to copy into its slots.
  void before_first_copy(std::function<void()> meanwhile) {
    writer.on_chunk = [this, meanwhile = std::move(meanwhile)] {
      writer.on_chunk = nullptr;
      meanwhile();
    };
  }

  SimCluster cluster{spec_of(4_KiB), Spread::one_host};
  Node& keeper = cluster.add({.pool_bytes = 128_KiB, .is_keeper = true, .policy = "lru"});
  Node& writer = cluster.add({.pool_bytes = 0});
  Node& other = cluster.add({.pool_bytes = 0});
};

TEST_CASE("a save to a keeper on the same host is one copy, in as many windows as it needs") {
  KeptHost host;
  std::uint64_t copied_bytes = 0;
  const auto count = [&](std::span<const core::Run> runs) {
    for (const core::Run& run : runs) copied_bytes += run.size_bytes;
    return Code::ok;
  };
  host.keeper.on_runs = host.writer.on_runs = count;
  const auto keys = chain(1, 15);
  CHECK(put(host.writer.cache, keys)->count(Code::ok) == keys.size());
  CHECK(copied_bytes == keys.size() * 4_KiB);
  CHECK(host.writer.statistics().cluster.mapped_bytes == copied_bytes);
  CHECK(serves(host.other.cache, keys));
  CHECK(host.cluster.leaks().empty());
}

TEST_CASE("a writer that freezes and wakes damages no other block, and its slots come back") {
  KeptHost host;
  const Duration frozen_for = GENERATE(as<Duration>(), 10ms, 100 * peer_timeout);
  host.before_first_copy([&] {
    host.writer.is_frozen = true;
    host.cluster.advance(frozen_for);
    host.turn_pool_over();
    host.writer.is_frozen = false;
  });
  const auto keys = chain(1, 4);
  CHECK(put(host.writer.cache, keys).ok() == (frozen_for == 10ms));
  CHECK(host.cluster.leaks().empty());
  CHECK(host.are_others_intact());
  CHECK(put(host.writer.cache, keys).ok());
  CHECK(serves(host.other.cache, keys));
}

TEST_CASE("others can write the blocks of a writer that is still frozen") {
  KeptHost host;
  const auto keys = chain(1, 4);
  host.before_first_copy([&] {
    host.writer.is_frozen = true;
    CHECK(put(host.other.cache, keys, {}, 2)->count(Code::being_written) == 4);
    host.cluster.advance(2 * peer_timeout);
    CHECK(put(host.other.cache, keys, {}, 2)->count(Code::ok) == 4);
    host.writer.is_frozen = false;
  });
  CHECK_FALSE(put(host.writer.cache, keys, {.timeout = 100s}, 1).ok());
  CHECK(host.cluster.leaks().empty());
  CHECK(serves(host.other.cache, keys, 2));
}

TEST_CASE("a writer's slots come back when it dies, or cannot reach the keeper to return them") {
  KeptHost host;
  const auto keys = chain(1, 4);
  Blocks blocks(keys, 4_KiB);
  host.writer.frozen_actor = "copy_stream";
  const Operation<Report> save = host.writer.cache.save(keys, blocks);
  host.cluster.run_until_idle();
  REQUIRE(host.keeper.parts_in_pool() == 4);

  if (GENERATE(false, true)) {
    host.writer.kill();
  } else {
    host.writer.is_cut_off = true;
    save.cancel();
    host.writer.frozen_actor.clear();
    host.cluster.advance(2 * peer_timeout);
  }
  CHECK(host.keeper.parts_in_pool() == 0);
  CHECK(host.keeper.leaks().empty());
}

TEST_CASE("a stalled writer holds at most a quarter of the pool, however many saves it has begun") {
  KeptHost host;
  host.writer.frozen_actor = "copy_stream";
  std::vector<Blocks> blocks;
  std::vector<Operation<Report>> saves;
  blocks.reserve(10);
  for (std::uint64_t number = 1; number <= 10; ++number) {
    saves.push_back(
        host.writer.cache.save(chain(number, 2), blocks.emplace_back(chain(number, 2), 4_KiB)));
  }
  host.cluster.run_until_idle();
  CHECK(host.keeper.parts_in_pool() * 4_KiB <= 128_KiB / 4);
  host.turn_pool_over();
  host.writer.frozen_actor.clear();
  for (const Operation<Report>& save : saves) CHECK(save.wait().ok());
  CHECK(host.cluster.leaks().empty());
}

TEST_CASE("others go on saving however many writers have stalled in large saves") {
  KeptHost host;
  std::deque<Blocks> blocks;
  std::vector<Operation<Report>> saves;
  std::vector<Node*> writers;
  for (std::uint64_t number = 1; number <= 6; ++number) {
    Node& writer = *writers.emplace_back(&host.cluster.add({.pool_bytes = 0}));
    writer.frozen_actor = "copy_stream";
    const auto keys = chain(number, 8);
    saves.push_back(writer.cache.save(keys, blocks.emplace_back(keys, 4_KiB), {.timeout = 1h}));
    host.cluster.run_until_idle();
  }
  CHECK(put(host.other.cache, chain(50, 5))->count(Code::ok) == 5);
  for (Node* writer : writers) writer->frozen_actor.clear();
}

TEST_CASE("a block that is removed while it is copied into a keeper is not published") {
  KeptHost host;
  const auto keys = chain(1, 2);
  host.before_first_copy([&] { REQUIRE(host.other.cache.remove({&keys[1], 1}).wait().ok()); });
  CHECK(put(host.writer.cache, keys)->codes == Codes{Code::ok, Code::voided});
  CHECK(prefix(host.other.cache, keys) == 1);
  CHECK(host.cluster.leaks().empty());
}

}  // namespace
}  // namespace kvactor::test
