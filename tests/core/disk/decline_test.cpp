// What a full disk writes.

#include <optional>

#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

/// A full disk of about 230 parts, whose policy has learned that short chains are continued and
/// long ones are not. The pool holds about 60 parts.
struct Trained {
  static constexpr std::size_t long_blocks = 12;

  explicit Trained(const CacheSpec& cache_spec = spec_of(4_KiB))
      : spec(cache_spec),
        life(std::in_place, disk, WorldOptions{.pool_bytes = 256_KiB, .disk_bytes = 1_MiB}, spec) {
    while (round < 250) play_round();
  }

  /// Returns whether the round's long chain, which is saved last, was declined whole.
  bool play_round() {
    ++round;
    REQUIRE(put(life->cache, chain(2 * round, 2)).ok());
    REQUIRE(put(life->cache, chain(2 * (round - 30), 3)).ok());
    life->world.run_until_idle();
    const std::uint64_t before = life->disk().spills_declined;
    REQUIRE(put(life->cache, chain(2 * round + 1, long_blocks)).ok());
    life->world.run_until_idle();
    return life->disk().spills_declined - before == long_blocks * spec.parts.size();
  }

  std::vector<Key> save_until_declined() {
    while (!play_round()) REQUIRE(round < 2000);
    return chain(2 * round + 1, long_blocks);
  }

  /// Kills the process, and counts the blocks that the next one loads.
  std::size_t on_disk(std::span<const Key> keys) {
    disk.kill();
    life.reset();
    return loadable(Life(disk, {.disk_bytes = 1_MiB}, spec).cache, keys);
  }

  CacheSpec spec;
  SimDisk disk;
  std::optional<Life> life;
  std::uint64_t round = 100;
};

TEST_CASE("a declined chain is served from the pool, and written only if something asks for that") {
  Trained node;
  const std::vector<Key> keys = node.save_until_declined();
  CHECK(node.life->disk().spills_waiting == 0);
  CHECK(prefix(node.life->cache, keys) == keys.size());
  std::size_t expected = keys.size();
  SECTION("nothing does") {
    expected = 0;
  }
  SECTION("a flush does") {
    REQUIRE(node.life->flush());
  }
  SECTION("a load does") {
    REQUIRE(serves(node.life->cache, keys));
  }
  node.life->world.advance(1s);
  CHECK(node.on_disk(keys) == expected);
}

TEST_CASE("a flush counts the declined parts that have left the pool") {
  Trained node;
  REQUIRE(node.life->flush());
  const std::vector<Key> keys = node.save_until_declined();
  const Statistics::Disk before = node.life->disk();
  for (int round = 0; round < 60; ++round) node.play_round();
  REQUIRE(matching(node.life->cache, keys) == 0);
  CHECK(node.life->cache.flush().wait()->dropped_parts >= keys.size());
  CHECK(node.life->cache.flush().wait()->dropped_parts == 0);
  CHECK(node.life->disk().spills_dropped == before.spills_dropped);
}

TEST_CASE("every saved part is written, or counted by a flush") {
  Trained node;
  REQUIRE(node.life->flush());
  const std::uint64_t written = node.life->disk().spills_written;
  std::uint64_t saved = 0;
  for (std::uint64_t number = 10'000; number < 10'030; ++number) {
    saved += put(node.life->cache, chain(number, Trained::long_blocks))->count(Code::ok);
    node.life->world.run_until_idle();
  }
  const std::uint64_t dropped = node.life->cache.flush().wait()->dropped_parts;
  CHECK(dropped > 0);
  CHECK(node.life->disk().spills_written - written + dropped == saved);
}

TEST_CASE("a declined part that is removed is not written by a flush") {
  Trained node;
  const std::vector<Key> keys = node.save_until_declined();
  REQUIRE(node.life->cache.remove(std::span(keys).subspan(4)).wait().ok());
  REQUIRE(node.life->flush());
  CHECK(node.on_disk(keys) == 4);
}

TEST_CASE("a part whose request never ends is written within a second") {
  Trained node;
  node.save_until_declined();
  const auto keys = chain(10'000, 5);
  REQUIRE(put(node.life->cache, keys, {.more_follows = true}).ok());
  node.life->world.run_until_idle();
  CHECK(node.life->disk().spills_waiting == 5);
  node.life->world.advance(500ms);
  node.life->world.advance(500ms);
  CHECK(node.life->disk().spills_waiting == 0);
  CHECK(node.on_disk(keys) == 5);
}

TEST_CASE("a declined chain can grow beyond the pool") {
  Trained node;
  const std::vector<Key> head = node.save_until_declined();
  const auto keys = chain(head.front().high, 100);
  const Duration before = node.life->world.elapsed();
  REQUIRE(put(node.life->cache, keys).ok());
  CHECK(node.life->world.elapsed() == before);
  CHECK(prefix(node.life->cache, keys) == 100);
}

TEST_CASE("if one rank's part of a block is written, so is the other's") {
  Trained node(spec_of({{"tp0", 2_KiB}, {"tp1", 2_KiB}}));
  const std::vector<Key> keys = node.save_until_declined();
  const std::uint64_t written = node.life->disk().spills_written;
  Blocks blocks(keys.size(), 2_KiB);
  REQUIRE(node.life->cache.load(keys, blocks, {.parts = {"tp1"}}).wait().ok());
  node.life->world.advance(1s);
  CHECK(node.life->disk().spills_written - written == 2 * keys.size());
  CHECK(node.on_disk(keys) == keys.size());
}

TEST_CASE("a disk that has room again declines nothing") {
  Trained node;
  node.save_until_declined();
  REQUIRE(node.life->cache.reset().wait().ok());
  const std::uint64_t declined = node.life->disk().spills_declined;
  for (int round = 0; round < 8; ++round) node.play_round();
  CHECK(node.life->disk().spills_declined == declined);
}

}  // namespace
}  // namespace kvactor::test
