// Loads from disk that are read in the order of their layers.

#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;

/// 16 such blocks are read in two bands of four layers. A layer is not a whole number of pieces.
constexpr std::uint64_t layer_bytes = 130_KiB + 100;
constexpr std::uint32_t layers = 8;
constexpr std::uint64_t first_band_bytes = 576_KiB;

/// A process whose disk has a chain, and reads one range at a time, each in 1 ms.
struct LayeredDisk {
  explicit LayeredDisk(const CacheSpec& its_spec = spec_of(layers * layer_bytes, layers),
                       std::size_t count = 16)
      : spec(its_spec), keys(chain(1, count)) {
    {
      Life first(disk, options(), spec);
      REQUIRE(put(first.cache, keys).ok());
      REQUIRE(first.flush());
    }
    life.emplace(disk, options(), spec);
    disk.latency = [this](const SimDisk::Call& call) -> Duration {
      if (!call.is(Action::read, ".data")) return {};
      idle_at = std::max(idle_at, life->world.elapsed()) + 1ms;
      return idle_at - life->world.elapsed();
    };
  }

  static WorldOptions options() { return {.pool_bytes = 320_MiB, .disk_bytes = 1_GiB}; }
  Blocks buffers() const { return {keys.size(), block_bytes_of(life->cache)}; }

  /// Whether every block has these leading bytes.
  bool has_front(Blocks& blocks, std::uint64_t size_bytes) const {
    Blocks expected(keys, block_bytes_of(life->cache));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (!same_bytes(blocks[i].first(size_bytes), expected[i].first(size_bytes))) return false;
    }
    return true;
  }

  /// Flips a bit of the first part of this block.
  void damage(std::size_t block, std::uint64_t at) {
    const std::uint64_t padded = core::round_up(layers * layer_bytes, 4_KiB);
    disk.bytes(disk.names(".data").front()).at(block * padded + at) ^= std::byte{1};
  }

  const CacheSpec spec;
  const std::vector<Key> keys;
  SimDisk disk;
  Duration idle_at{};
  std::optional<Life> life;
};

TEST_CASE("the first layers are announced while the others are still being read") {
  LayeredDisk rig(spec_of(layers * layer_bytes, layers), 32);
  Blocks blocks = rig.buffers();
  const Load load = rig.life->cache.load(rig.keys, blocks);
  for (std::uint32_t band = 1; band <= 4; ++band) {
    REQUIRE(load.wait_layer(2 * band - 2).ok());
    CHECK(rig.life->world.elapsed() == band * 32ms);
    CHECK(rig.has_front(blocks, (2 * band - 1) * layer_bytes));
  }
  CHECK(load.wait().ok());
  CHECK(rig.has_front(blocks, layers * layer_bytes));
  CHECK(rig.disk.data_bytes_read == 32 * core::round_up(layers * layer_bytes, 4_KiB));
  CHECK(rig.life->hits().disk == 32);
  CHECK(rig.life->disk().read_bytes == 32 * layers * layer_bytes);

  CHECK(serves(rig.life->cache, rig.keys));
  CHECK(rig.life->hits().memory == 32);
  CHECK(rig.life->world.leaks().empty());
}

TEST_CASE("a part with fewer layers arrives with the first band") {
  LayeredDisk rig(
      spec_of({{"state", 100}, {"window", 200_KiB, 1}, {"kv", layers * layer_bytes, layers}}));
  Blocks blocks = rig.buffers();
  const Load load = rig.life->cache.load(rig.keys, blocks);
  REQUIRE(load.wait_layer(0).ok());
  CHECK(rig.has_front(blocks, 100 + 200_KiB + layer_bytes));
  const Duration first_band = rig.life->world.elapsed();
  CHECK(load.wait().ok());
  CHECK(rig.life->world.elapsed() == first_band + 16ms);
  CHECK(rig.has_front(blocks, block_bytes_of(rig.life->cache)));
}

TEST_CASE("a damaged layer is never announced as good, and fails only its block") {
  const bool is_in_first_band = GENERATE(true, false);
  LayeredDisk rig;
  rig.damage(5, is_in_first_band ? 0 : first_band_bytes);
  Blocks blocks = rig.buffers();
  const Load load = rig.life->cache.load(rig.keys, blocks);
  CHECK(load.wait_layer(0).ok() == !is_in_first_band);
  CHECK(load.wait_layer(4).code() == Code::checksum_mismatch);
  const Codes codes = load.wait()->codes;
  for (std::size_t i = 0; i < rig.keys.size(); ++i) {
    CHECK(codes[i] == (i == 5 ? Code::checksum_mismatch : Code::ok));
    if (i != 5) CHECK(blocks.holds(i, rig.keys[i]));
  }
  CHECK(prefix(rig.life->cache, rig.keys) == 5);
  CHECK(rig.life->world.leaks().empty());
}

TEST_CASE("announced layers are not written again") {
  LayeredDisk rig;
  Blocks blocks = rig.buffers();
  const Load load = rig.life->cache.load(rig.keys, blocks);
  REQUIRE(load.wait_layer(3).ok());
  set_all(blocks[7].first(4 * layer_bytes), untouched);
  CHECK(load.wait().ok());
  CHECK(all_are(blocks[7].first(4 * layer_bytes), untouched));
}

TEST_CASE("a second load shares the reads of one that goes by layers, and outlasts it") {
  const bool is_cancelled = GENERATE(false, true);
  const Duration head_start = GENERATE(Duration(3ms), Duration(20ms));
  LayeredDisk rig;
  Blocks first_blocks = rig.buffers();
  Blocks second_blocks = rig.buffers();
  const Load first = rig.life->cache.load(rig.keys, first_blocks);
  rig.life->world.advance(head_start);
  const Load second = rig.life->cache.load(rig.keys, second_blocks);
  rig.life->world.run_until_idle();
  if (is_cancelled) first.cancel();
  CHECK(second.wait().ok());
  CHECK(first.wait().ok() == !is_cancelled);
  CHECK(rig.has_front(second_blocks, layers * layer_bytes));
  CHECK(rig.life->disk().read_bytes == 16 * layers * layer_bytes);
  CHECK(rig.life->world.leaks().empty());
}

TEST_CASE("whatever interrupts a load by layers, half a part never enters the pool") {
  enum class Event : std::uint8_t { cancel, remove, reset };
  const Event event = GENERATE(Event::cancel, Event::remove, Event::reset);
  const Duration when = GENERATE(Duration(5ms), Duration(20ms));
  LayeredDisk rig;
  const Cache& cache = rig.life->cache;
  Blocks blocks = rig.buffers();
  const Load load = cache.load(rig.keys, blocks);
  rig.life->world.advance(when);
  if (event == Event::cancel) load.cancel();
  if (event == Event::remove) REQUIRE(cache.remove(std::span(rig.keys).last(1)).wait().ok());
  if (event == Event::reset) REQUIRE(cache.reset().wait().ok());

  CHECK(load.wait()->codes.back() == (event == Event::cancel ? Code::cancelled : Code::voided));
  rig.life->world.advance(1s);
  CHECK(rig.life->world.leaks().empty());
  CHECK(loadable(cache, rig.keys) == (event == Event::cancel   ? 16
                                      : event == Event::remove ? 15
                                                               : 0));
}

TEST_CASE("a block that is removed between two bands costs no other block") {
  LayeredDisk rig(spec_of(layers * layer_bytes, layers), 32);
  Blocks blocks = rig.buffers();
  const Load load = rig.life->cache.load(rig.keys, blocks);
  rig.life->world.advance(GENERATE(Duration(27ms), Duration(40ms), Duration(59ms)));
  const std::size_t removed = GENERATE(5, 25);
  REQUIRE(rig.life->cache.remove(std::span(rig.keys).subspan(removed, 1)).wait().ok());
  Codes expected(32, Code::ok);
  expected[removed] = Code::voided;
  CHECK(load.wait()->codes == expected);
}

}  // namespace
}  // namespace kvactor::test
