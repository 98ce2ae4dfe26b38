#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

TEST_CASE("a save says of each block whether it was stored, and the first writer wins") {
  World world;
  const Cache cache = world.open(spec_of(100));
  const auto keys = chain(1, 4);
  REQUIRE(put(cache, std::span(keys).subspan(1, 1)).ok());
  const auto session = cache.begin_write(std::span(keys).subspan(2, 1), 1s).wait();

  const auto saved = put(cache, keys, {.skip = Mask::first(1)}, 7);
  CHECK(saved.ok());
  CHECK(saved->codes == Codes{skipped, already_stored, being_written, ok});
  CHECK(serves(cache, std::span(keys).subspan(1, 1), 0));
  CHECK(serves(cache, std::span(keys).subspan(3, 1), 7));
}

TEST_CASE("a load delivers what it finds, and names the first block that it does not") {
  World world;
  const Cache cache = world.open(spec_of(100));
  const auto keys = chain(1, 4);
  REQUIRE(put(cache, keys).ok());
  CHECK(cache.remove(std::vector{keys[2], keys[2], Key{9, 9}}).wait()->codes ==
        Codes{ok, miss, miss});

  Blocks blocks(4, 100);
  const auto loaded = cache.load(keys, blocks, {.skip = Mask::first(1)}).wait();
  CHECK(loaded.code() == miss);
  CHECK_THAT(loaded.message(), says("block 2 of 4"));
  CHECK(loaded->codes == Codes{skipped, ok, miss, ok});
  CHECK(loaded->blocks == 2);
  CHECK(all_are(blocks[0], untouched));
  CHECK(blocks.holds(1, keys[1]));
  CHECK(blocks.holds(3, keys[3]));
}

TEST_CASE("a range that a save skips is zeros, never the bytes of the slot's last block") {
  World world({.pool_bytes = 16_KiB});
  const Cache cache = world.open(spec_of(4_KiB));
  REQUIRE(put(cache, chain(1, 3)).ok());

  const auto keys = chain(2, 1);
  Blocks saved(keys, 4_KiB);
  Buffers from;
  from.add_block({{&saved[0][0], 1000}, Segment::skip(2000), {&saved[0][3000], 1096}});
  REQUIRE(cache.save(keys, from).wait().ok());

  Blocks loaded(1, 4_KiB);
  Buffers to;
  to.add_block({Segment::skip(10), {}, {&loaded[0][10], 4086}});
  REQUIRE(cache.load(keys, to).wait().ok());
  CHECK(all_are(loaded[0].first(10), untouched));
  CHECK(same_bytes(loaded[0].subspan(10, 990), saved[0].subspan(10, 990)));
  CHECK(all_are(loaded[0].subspan(1000, 2000), std::byte{0}));
  CHECK(same_bytes(loaded[0].last(1096), saved[0].last(1096)));
}

TEST_CASE("pages round-trip into other block ids, and the bytes between them stay") {
  const std::size_t layer_bytes = GENERATE(7, 8_KiB, 72_KiB + 1);
  constexpr std::size_t layers = 5;
  constexpr std::size_t page_count = 12;
  const std::size_t stride = layer_bytes + 3;
  World world;
  const Cache cache = world.open(spec_of(layers * layer_bytes, layers));

  Blocks memory(chain(9, layers), page_count * stride);
  std::vector<Region> regions;
  regions.reserve(layers);
  for (std::size_t layer = 0; layer < layers; ++layer) {
    regions.push_back({memory[layer].data(), stride, layer_bytes});
  }
  const PagedLayout pages(regions, page_count);
  const std::vector<int> from{7, 2, 11, 4};
  const std::vector<std::size_t> to{0, 9, 3, 1};
  Blocks expected = memory;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    for (std::size_t i = 0; i < from.size(); ++i) {
      std::copy_n(&memory[layer][from[i] * stride], layer_bytes, &expected[layer][to[i] * stride]);
    }
  }

  const auto keys = chain(1, 4);
  REQUIRE(cache.save(keys, pages.select(from)).wait().ok());
  REQUIRE(cache.load(keys, pages.select(to)).wait().ok());
  CHECK(same_bytes(memory.all(), expected.all()));
}

TEST_CASE("submission copies the keys and the segment lists") {
  World world;
  const Cache cache = world.open(spec_of(64));
  auto keys = chain(1, 2);
  Blocks blocks(keys, 64);
  Buffers buffers = blocks;
  const auto save = cache.save(keys, buffers);
  keys = chain(2, 2);
  buffers = {};
  CHECK(save.wait().ok());
  CHECK(serves(cache, chain(1, 2)));
}

TEST_CASE("a layer can be used while later ones are still being copied") {
  constexpr std::uint32_t layers = 4;
  World world({.pool_bytes = 32_MiB, .seed = GENERATE(1U, 2U, 3U)});
  const Cache cache = world.open(spec_of(layers * 1_MiB, layers));
  const auto keys = chain(1, 3);
  Blocks saved(keys, layers * 1_MiB);
  REQUIRE(cache.save(keys, saved).wait().ok());

  Blocks loaded(3, layers * 1_MiB);
  const Load load = cache.load(keys, loaded);
  for (std::uint32_t layer = 0; layer < layers; ++layer) {
    REQUIRE(load.wait_layer(layer).ok());
    for (std::size_t block = 0; block < 3; ++block) {
      const std::size_t end = (layer + 1) * 1_MiB;
      CHECK(same_bytes(loaded[block].first(end), saved[block].first(end)));
      CHECK(all_are(loaded[block].subspan(end), untouched));
    }
  }
  CHECK(load.wait().ok());
  CHECK(load.wait_layer(layers).code() == invalid_argument);
}

TEST_CASE("a wait for a layer can have a limit, and the load goes on after it") {
  World world;
  const Cache cache = world.open(spec_of(2_MiB, 2));
  const auto keys = chain(1, 1);
  REQUIRE(put(cache, keys).ok());
  Blocks blocks(1, 2_MiB);
  const Load load = cache.load(keys, blocks);
  CHECK_FALSE(load.wait_layer_for(0, 0s).has_value());
  CHECK(load.wait_layer_for(1, 1s).value().ok());
  CHECK(load.wait_layer_for(2, 0s).value().code() == invalid_argument);
  CHECK(load.wait().ok());
}

TEST_CASE("a layer is not announced while another lane is still copying part of it") {
  World world({.pool_bytes = 32_MiB});
  const Cache cache = world.open(spec_of(2_MiB, 2));
  const auto keys = chain(1, 2);
  REQUIRE(put(cache, keys).ok());
  Blocks blocks(2, 2_MiB);
  const Load load = cache.load(keys, blocks);

  // The first chunk stalls, and fails only after the other lane has copied everything else.
  world.on_chunk([&] {
    world.on_chunk(nullptr);
    world.run_until_idle();
    return internal_error;
  });
  CHECK(load.wait_layer(0).code() == internal_error);
}

TEST_CASE("wait_layer tells of a miss, and of a failure in a later layer") {
  World world;
  const Cache cache = world.open(spec_of(2_MiB, 2));
  const auto keys = chain(1, 2);
  const auto first = std::span(keys).first(1);
  REQUIRE(put(cache, first).ok());

  Blocks two(2, 2_MiB);
  const Load missing = cache.load(keys, two);
  CHECK(missing.wait_layer(0).code() == miss);
  CHECK(missing.wait()->codes == Codes{ok, miss});

  Blocks one(1, 2_MiB);
  const Load failing = cache.load(first, one);
  CHECK(failing.wait_layer(0).ok());
  world.on_chunk([] { return internal_error; });
  CHECK(failing.wait_layer(1).code() == internal_error);
  CHECK(failing.wait()->codes == Codes{internal_error});
}

TEST_CASE("a failed copy costs only that save") {
  World world;
  const Cache cache = world.open(spec_of(4_KiB));
  int chunk = 0;
  world.on_chunk([&] { return ++chunk % 100 == 0 ? internal_error : ok; });
  for (std::uint64_t i = 1; i <= 300; ++i) {
    const bool stored = put(cache, chain(i, 2)).ok();
    CHECK(stored == (i % 100 != 0));
    CHECK(prefix(cache, chain(i, 2)) == (stored ? 2 : 0));
  }
  world.on_chunk(nullptr);
  CHECK(world.leaks().empty());
  CHECK(world.parts_in_pool() == 2 * 297);
  CHECK(put(cache, chain(100, 2))->codes == Codes{ok, ok});
  CHECK(serves(cache, chain(100, 2)));
}

TEST_CASE("a block is not visible until its last byte is in the pool") {
  World world;
  const Cache cache = world.open(spec_of(3_MiB));
  const auto keys = chain(1, 1);
  Blocks blocks(keys, 3_MiB);
  const auto save = cache.save(keys, blocks);
  world.run_until([&] { return world.chunks_copied() == 2; });
  world.freeze("copy_stream");

  CHECK(prefix(cache, keys) == 0);
  CHECK_FALSE(serves(cache, keys));
  CHECK(cache.inspect(keys).wait()->state(0) == PartState::being_written);
  world.thaw();
  CHECK(save.wait().ok());
  CHECK(prefix(cache, keys) == 1);
}

TEST_CASE("remove and reset void the loads and saves in flight") {
  const bool by_reset = GENERATE(false, true);
  World world({.runs_short_calls = false});
  const Cache cache = world.open(spec_of(4_KiB));
  const auto old_keys = chain(1, 1);
  const auto new_keys = chain(2, 1);
  REQUIRE(put(cache, old_keys).ok());

  world.freeze("copy_stream");
  Blocks to(1, 4_KiB);
  Blocks from(new_keys, 4_KiB);
  const Load load = cache.load(old_keys, to);
  const auto save = cache.save(new_keys, from);
  world.run_until_idle();
  if (by_reset) {
    CHECK(cache.reset().wait()->counter == 1);
  } else {
    CHECK(cache.remove(std::vector{old_keys[0], new_keys[0]}).wait()->codes == Codes{ok, ok});
  }
  world.thaw();

  CHECK(load.wait()->codes == Codes{voided});
  CHECK(save.wait()->codes == Codes{voided});
  CHECK(prefix(cache, old_keys) + prefix(cache, new_keys) == 0);
  CHECK(world.parts_in_pool() == 0);
  CHECK(world.leaks().empty());
  CHECK(put(cache, new_keys, {}, 1).ok());
  CHECK(serves(cache, new_keys, 1));
}

TEST_CASE("an operation belongs to the epoch in which it was called") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const Cache other = world.open(spec_of(128));
  const auto keys = chain(1, 1);
  REQUIRE(put(other, keys).ok());

  world.freeze("transfer");
  Blocks stale(keys, 64);
  Blocks into(1, 64);
  const auto save = cache.save(keys, stale);
  const Load load = cache.load(keys, into);
  REQUIRE(world.open(spec_of(64)).reset().wait().ok());
  Blocks fresh(keys, 64, 1);
  const auto newer = cache.save(keys, fresh);
  world.thaw();

  CHECK(save.wait().code() == voided);
  CHECK(newer.wait()->codes == Codes{ok});
  CHECK(load.wait().code() == voided);
  CHECK(serves(cache, keys, 1));
  CHECK(serves(other, keys));
}

}  // namespace
}  // namespace kvactor::test
