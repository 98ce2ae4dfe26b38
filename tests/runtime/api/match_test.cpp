#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

/// Saves the blocks of chain 1 that the pattern marks with an x.
std::vector<Key> given(const Cache& cache, std::string_view pattern) {
  std::vector<Key> keys = chain(1, pattern.size());
  std::vector<bool> absent;
  for (const char block : pattern) absent.push_back(block != 'x');
  REQUIRE(put(cache, keys, {.skip = absent}).ok());
  return keys;
}

std::string picture(const Result<Report>& found) {
  std::string text;
  for (const Code code : found->codes) text += code == ok ? 'x' : code == skipped ? 's' : '.';
  return text + ' ' + std::to_string(found->blocks);
}

TEST_CASE("each query finds its blocks") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const auto keys = given(cache, "xx.xxx.x.");
  const auto match = [&](Query query, Mask skip = {}) {
    const auto found = cache.match(keys, query, {.skip = std::move(skip)}).wait();
    CHECK(found.ok());
    return picture(found);
  };

  CHECK(match(Query::prefix()) == "xx....... 2");
  CHECK(match(Query::batch()) == "xx.xxx.x. 2");
  CHECK(match(Query::sliding_window(1)) == ".......x. 8");
  CHECK(match(Query::sliding_window(2)) == "....xx... 6");
  CHECK(match(Query::sliding_window(3)) == "...xxx... 6");
  CHECK(match(Query::sliding_window(4)) == "......... 0");
  CHECK(match(Query::sliding_window(10)) == "......... 0");

  SECTION("and skipped blocks count as present") {
    CHECK(match(Query::prefix(), Mask::first(3)) == "sssxxx... 6");
    CHECK(match(Query::prefix(), Mask::first(9)) == "sssssssss 9");
    const std::vector<bool> gap{false, false, false, false, false, false, true, false, false};
    CHECK(match(Query::prefix(), gap) == "xx....s.. 2");
    CHECK(match(Query::sliding_window(4), gap) == "....xxsx. 8");
  }
}

TEST_CASE("no keys are no blocks, and no error") {
  World world;
  const Cache cache = world.open(spec_of(64));
  for (const auto& result :
       {cache.match({}).wait(), cache.load({}, {}).wait(), cache.save({}, {}).wait(),
        cache.remove({}).wait(), cache.finish_write(*cache.begin_write({}, 1s).wait()).wait()}) {
    CHECK(result.ok());
    CHECK(result->codes.empty());
  }
  CHECK(world.leaks().empty());
}

TEST_CASE("a block is a hit when all the parts that it needs are there") {
  World world;
  const Cache cache = world.open(spec_of({{"tp0", 64}, {"tp1", 64}}));
  const auto keys = chain(1, 3);
  Blocks rank0(keys, 64, 0);
  Blocks rank1(chain(1, 2), 64, 1);

  REQUIRE(cache.save(keys, rank0, {.parts = {"tp0"}}).wait().ok());
  CHECK(prefix(cache, keys) == 0);
  CHECK(cache.match(keys, {.parts = {"tp0"}}).wait()->blocks == 3);

  REQUIRE(cache.save(std::span(keys).first(2), rank1, {.parts = {"tp1"}}).wait().ok());
  CHECK(prefix(cache, keys) == 2);

  const auto seen = cache.inspect(keys).wait();
  CHECK(seen->parts == std::vector<std::string>{"tp0", "tp1"});
  CHECK(seen->state(1, 1) == PartState::stored);
  CHECK(seen->state(2, 0) == PartState::stored);
  CHECK(seen->state(2, 1) == PartState::absent);

  Blocks both(3, 128);
  CHECK(cache.load(keys, both).wait()->codes == Codes{ok, ok, miss});
  CHECK(std::ranges::equal(both[1].first(64), rank0[1]));
  CHECK(std::ranges::equal(both[1].last(64), rank1[1]));
}

TEST_CASE("in a hybrid model, only some blocks carry some parts") {
  World world;
  const Cache cache =
      world.open(spec_of({{"full", 64}, {"state", 32}}, {{"both", {"state", "full"}}}));
  const auto keys = chain(1, 4);
  const Options hybrid{.groups = {"full", "both", "full", "both"}};
  Blocks saved(keys, 96);
  REQUIRE(cache.save(keys, saved, hybrid).wait().ok());

  CHECK(world.parts_in_pool() == 6);
  CHECK(picture(cache.match(keys, hybrid).wait()) == "xxxx 4");
  CHECK(picture(cache.match(keys, Query::batch(), {.parts = {"both"}}).wait()) == ".x.x 0");
  CHECK(picture(cache.match(keys, {.parts = {"state"}, .groups = hybrid.groups}).wait()) ==
        "sxsx 4");

  Blocks loaded(4, 96);
  REQUIRE(cache.load(keys, loaded, hybrid).wait().ok());
  CHECK(loaded.holds(1, keys[1]));
  CHECK(std::ranges::equal(loaded[0].first(64), saved[0].first(64)));
  CHECK(all_are(loaded[0].last(32), untouched));
}

TEST_CASE("a call with more keys than one message carries lets other lookups pass") {
  World world;
  const Cache cache = world.open(spec_of(8));
  const auto keys = chain(1, 40'000);
  REQUIRE(put(cache, keys).ok());
  CHECK(serves(cache, keys));
  REQUIRE(cache.remove(std::span(keys).subspan(33'000, 1)).wait().ok());

  const auto large = cache.match(keys);
  CHECK(prefix(cache, std::span(keys).first(1)) == 1);
  CHECK_FALSE(large.ready());
  CHECK(large.wait()->blocks == 33'000);

  const auto window = cache.match(keys, Query::sliding_window(20'000)).wait();
  CHECK(window->blocks == 33'000);
  CHECK(window->count(ok) == 20'000);
  CHECK(cache.inspect(keys).wait()->state(39'999) == PartState::stored);
  CHECK(cache.remove(keys).wait()->count(ok) == 39'999);
  CHECK(world.parts_in_pool() == 0);
}

TEST_CASE("caches that differ in any part of their identity share nothing") {
  World world;
  const CacheSpec base = spec_of(64);
  const auto keys = chain(1, 2);
  REQUIRE(put(world.open(base), keys).ok());

  const std::vector<void (*)(CacheSpec&)> changes{
      [](CacheSpec& spec) { spec.model = "other"; },
      [](CacheSpec& spec) { spec.revision = "2"; },
      [](CacheSpec& spec) { spec.dtype = "fp8"; },
      [](CacheSpec& spec) { spec.layout = "HND"; },
      [](CacheSpec& spec) { spec.block_tokens = 8; },
      [](CacheSpec& spec) { spec.parts[0].name = "tp1"; },
      [](CacheSpec& spec) { spec.parts[0].layers = 2; },
      [](CacheSpec& spec) { spec.parts[0].size_bytes = 32; },
      [](CacheSpec& spec) {
        spec.parts.push_back({"tp1", 64});
      },
      [](CacheSpec& spec) { std::tie(spec.model, spec.revision) = std::pair("to", "y"); },
  };
  for (const auto change : changes) {
    CacheSpec spec = base;
    change(spec);
    const Cache other = world.open(spec);
    const Options first_part{.parts = {spec.parts[0].name}};
    Blocks blocks(2, spec.parts[0].size_bytes);
    CHECK(other.match(keys, first_part).wait()->blocks == 0);
    CHECK(other.load(keys, blocks, first_part).wait()->codes == Codes{miss, miss});
  }
  CHECK(serves(world.open(base), keys));
}

TEST_CASE("equal tokens hit only under the same salt") {
  World world;
  const Cache cache = world.open(spec_of(64));
  std::vector<std::int32_t> tokens{1, 2, 3, 4, 5, 6, 7, 8, 9};
  REQUIRE(put(cache, cache.keys(tokens, "tenant a")).ok());

  CHECK(prefix(cache, cache.keys(tokens, "tenant a")) == 2);
  CHECK(prefix(cache, cache.keys(tokens, "tenant b")) == 0);
  CHECK(prefix(cache, cache.keys(tokens)) == 0);
  tokens[0] = 0;
  CHECK(cache.match(cache.keys(tokens, "tenant a"), Query::batch()).wait()->count(ok) == 0);
}

}  // namespace
}  // namespace kvactor::test
