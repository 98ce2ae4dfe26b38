#include "core/eviction/lru.hpp"
#include "core/eviction/policy.hpp"
#include "core/pool/geometry.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

TEST_CASE("a chain is evicted from its tail") {
  const bool by_count = GENERATE(false, true);
  WorldOptions options = by_count ? WorldOptions{.max_blocks = 8}
                                  : WorldOptions{.pool_bytes = core::pool_bytes_for(8, 4_KiB)};
  // Until it has learned something, `adaptive` keeps the order of `lru`.
  options.policy = core::make_policy(GENERATE(from_range(core::policy_names)));
  World world(std::move(options));
  const Cache cache = world.open(spec_of(4_KiB));
  REQUIRE(put(cache, chain(1, 4)).ok());
  REQUIRE(put(cache, chain(2, 4)).ok());

  SECTION("the least recently used first") {
    REQUIRE(put(cache, chain(3, 3)).ok());
    CHECK(prefix(cache, chain(1, 4)) == 1);
    CHECK(prefix(cache, chain(2, 4)) == 4);
  }
  SECTION("where a match is a use, and an inspection is not") {
    REQUIRE(prefix(cache, chain(1, 4)) == 4);
    REQUIRE(cache.inspect(chain(2, 4)).wait().ok());
    REQUIRE(put(cache, chain(3, 3)).ok());
    CHECK(prefix(cache, chain(2, 4)) == 1);
    CHECK(serves(cache, chain(1, 4)));
  }
  SECTION("and a save keeps the blocks that it skips") {
    REQUIRE(put(cache, chain(1, 7), {.skip = Mask::first(4)}).ok());
    CHECK(serves(cache, chain(1, 7)));
  }
  SECTION("so one that is longer than the pool keeps its head") {
    const auto saved = put(cache, chain(3, 20));
    CHECK(saved.code() == no_space);
    CHECK(saved->blocks == 8);
    CHECK(saved->count(no_space) == 12);
    CHECK(serves(cache, chain(3, 8)));
    world.run_until_idle();
    CHECK(cache.inspect(chain(3, 20)).wait()->state(8) == PartState::absent);
  }
  CHECK(world.parts_in_pool() == 8);
  CHECK(world.leaks().empty());
}

TEST_CASE("max_blocks counts blocks, however many parts they have") {
  World world({.max_blocks = 3});
  const Cache cache = world.open(spec_of({{"tp0", 64}, {"tp1", 64}}));
  Blocks halves(3, 64);
  for (const char* rank : {"tp0", "tp1"})
    REQUIRE(cache.save(chain(1, 3), halves, {.parts = {rank}}).wait().ok());
  REQUIRE(put(cache, chain(2, 1)).ok());
  CHECK(world.parts_in_pool() == 6);
  CHECK(prefix(cache, chain(1, 3)) == 2);
}

TEST_CASE("the policy hears of each request once, with its whole chain") {
  struct Heard {
    std::vector<Key> chain;
    std::size_t known_blocks;
    bool operator==(const Heard&) const = default;
  };
  class Listener final : public core::Lru {
   public:
    explicit Listener(std::vector<Heard>& heard) : heard_(heard) {}
    void record_request(const core::Request& request) override {
      Heard& one = heard_.emplace_back(Heard{{}, request.known_blocks});
      for (const core::Item& item : request.chain) one.chain.push_back(item.key);
      Lru::record_request(request);
    }

   private:
    std::vector<Heard>& heard_;
  };
  std::vector<Heard> heard;
  World world({.pool_bytes = 1_MiB, .policy = std::make_unique<Listener>(heard)});
  const Cache cache = world.open(spec_of(16_KiB));

  // The second request takes several windows.
  for (const std::size_t blocks : {3, 50}) {
    const auto keys = chain(1, blocks);
    const std::size_t found = prefix(cache, keys);
    REQUIRE(serves(cache, std::span(keys).first(found)));
    REQUIRE(put(cache, keys, {.skip = Mask::first(found)}).ok());
  }
  const WriteSession session = *cache.begin_write(chain(1, 52), 1s).wait();
  Blocks blocks(chain(1, 52), 16_KiB);
  REQUIRE(cache.write(session, blocks).wait().ok());
  REQUIRE(cache.finish_write(session).wait().ok());
  world.run_until_idle();
  CHECK(heard == std::vector<Heard>{{chain(1, 3), 0}, {chain(1, 50), 3}, {chain(1, 52), 50}});

  // Blocks that another request is still writing are no miss of the policy's.
  heard.clear();
  const WriteSession first = *cache.begin_write(chain(2, 3), 1s).wait();
  REQUIRE(put(cache, chain(2, 4)).ok());
  REQUIRE(cache.finish_write(*cache.begin_write(chain(2, 4), 1s).wait()).wait().ok());
  world.run_until_idle();
  CHECK(heard == std::vector<Heard>{{chain(2, 4), 3}, {chain(2, 4), 4}});
}

TEST_CASE("a paused reader gets exact bytes while a writer churns through the pool") {
  World world({.pool_bytes = core::pool_bytes_for(16, 4_KiB)});
  const Cache cache = world.open(spec_of(4_KiB));
  const auto keys = chain(1, 8);
  REQUIRE(put(cache, keys).ok());

  Blocks blocks(8, 4_KiB);
  const Load load = cache.load(keys, blocks, {.timeout = 1h});
  world.on_chunk([&] {
    world.on_chunk(nullptr);
    // Saves that go to the stalled lane time out.
    std::size_t stored = 0;
    for (std::uint64_t i = 2; i < 100; ++i) stored += put(cache, chain(i, 2))->count(ok);
    CHECK(stored > 32);
    return ok;
  });
  CHECK(load.wait().ok());
  CHECK(blocks.holds(keys));
  CHECK(world.leaks().empty());
}

TEST_CASE("a save waits for room that readers hold, or is refused, as its caller chose") {
  World world({.pool_bytes = core::pool_bytes_for(4, 4_KiB), .runs_short_calls = false});
  const Cache cache = world.open(spec_of(4_KiB));
  REQUIRE(put(cache, chain(1, 4)).ok());
  world.freeze("copy_stream");
  Blocks read(4, 4_KiB);
  const Load load = cache.load(chain(1, 4), read, {.timeout = 1h});
  world.run_until_idle();

  const auto refused = put(cache, chain(2, 1), {.when_full = WhenFull::refuse});
  CHECK(refused.code() == overloaded);
  CHECK_THAT(refused.message(), says("memory.size"));
  CHECK(put(cache, chain(2, 1), {.timeout = 5ms}).code() == sdk_timeout);

  Blocks written(chain(2, 1), 4_KiB);
  const auto save = cache.save(chain(2, 1), written);
  world.run_until_idle();
  world.thaw();
  CHECK(save.wait().ok());
  CHECK(load.wait().ok());
  CHECK(read.holds(chain(1, 4)));
  CHECK(world.leaks().empty());
}

TEST_CASE("saves that each want most of the pool do not wait for each other for ever") {
  World world({.pool_bytes = 1_MiB, .seed = GENERATE(1U, 2U, 3U)});
  const Cache cache = world.open(spec_of(16_KiB));
  Blocks blocks(chain(1, 50), 16_KiB);
  std::vector<Operation<Report>> saves;
  for (std::uint64_t i = 1; i <= 8; ++i) saves.push_back(cache.save(chain(i, 50), blocks));
  for (const auto& save : saves) CHECK(save.wait()->blocks >= 32);
  CHECK(world.elapsed() == 0s);
  CHECK(world.leaks().empty());
}

TEST_CASE("caches of different block sizes take the pool from each other, coldest first") {
  World world({.pool_bytes = 4_MiB});
  const Cache small = world.open(spec_of(1_KiB));
  const Cache large = world.open(spec_of(200_KiB));
  const auto everything = chain(1, 4000);
  REQUIRE(put(small, everything).ok());
  // Some of these are in every slab.
  std::vector<Key> hot;
  for (std::size_t i = 0; i < everything.size(); i += 20) hot.push_back(everything[i]);

  for (std::uint64_t i = 2; i < 40; ++i) {
    REQUIRE(prefix(small, hot) == hot.size());
    REQUIRE(put(large, chain(i, 1)).ok());
  }
  CHECK(serves(small, hot));
  for (std::uint64_t i = 24; i < 40; ++i) CHECK(serves(large, chain(i, 1)));

  REQUIRE(put(small, chain(50, 4000)).ok());
  CHECK(serves(small, chain(50, 4000)));
}

TEST_CASE("what a reset leaves behind goes before another cache's blocks") {
  World world({.pool_bytes = 4_MiB});
  const Cache kept = world.open(spec_of(32));
  const Cache emptied = world.open(spec_of(64));
  REQUIRE(put(kept, chain(1, 100)).ok());
  REQUIRE(put(emptied, chain(1, 60'000)).ok());
  REQUIRE(emptied.reset().wait().ok());
  REQUIRE(put(emptied, chain(2, 60'000)).ok());
  CHECK(serves(kept, chain(1, 100)));
  CHECK(world.parts_in_pool() == 60'100);
}

TEST_CASE("without a pool, nothing is stored and nothing hangs") {
  World world({.pool_bytes = 0});
  const Cache cache = world.open(spec_of(64));
  CHECK(put(cache, chain(1, 2))->codes == Codes{no_space, no_space});
  CHECK_THAT(put(cache, chain(1, 2)).message(), says("no pool (memory.size is 0)"));
  CHECK(prefix(cache, chain(1, 2)) == 0);
  CHECK(world.elapsed() == 0s);
}

}  // namespace
}  // namespace kvactor::test
