#include <random>

#include "core/observe/operation_counts.hpp"
#include "tests/runtime/observe/checks.hpp"
#include "tests/support/sim_disk.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

TEST_CASE("a script of known hits, misses, timeouts and refusals gives exactly those counters") {
  SimDisk disk;
  World world({.max_blocks = 4, .queued_operations = 1, .disk = &disk, .runs_short_calls = false});
  CacheSpec spec = spec_of(4096);
  spec.model = hostile;
  const Cache cache = world.open(spec);
  for (const std::uint64_t number : {1, 2}) {
    REQUIRE((put(cache, chain(number, 4)).ok() && cache.flush().wait().ok()));
  }
  REQUIRE(serves(cache, chain(2, 3)));
  REQUIRE(serves(cache, chain(1, 2)));
  REQUIRE(prefix(cache, chain(1, 9)) == 4);
  REQUIRE(cache.match(chain(3, 2), Query::batch()).wait().ok());
  REQUIRE_FALSE(serves(cache, chain(3, 1)));
  REQUIRE(put(cache, chain(2, 1)).ok());
  world.run_until_idle();

  world.freeze("meta_lookup");
  const auto late = cache.match(chain(1, 6), {.timeout = 70ms});
  REQUIRE(cache.match(chain(1, 7), {.when_full = WhenFull::refuse}).wait().code() == overloaded);
  const auto queued = cache.inspect(chain(1, 1), {.timeout = 1min});
  const std::string busy = *world.runtime().metrics();
  CHECK(sum_of(busy, "queued_operations", {"running"}) == 1);
  CHECK(sum_of(busy, "queued_operations", {"waiting"}) == 1);
  REQUIRE(late.wait().code() == sdk_timeout);

  const std::string text = *world.runtime().metrics();
  const auto count = [&](const char* name, const std::string& operation, const std::string& code) {
    return sum_of(text, name, {"operation=\"" + operation + '"', "code=\"" + code + '"'});
  };
  CHECK(sum_of(text, "hit_blocks_total", {"memory"}) == 3);
  CHECK(sum_of(text, "hit_blocks_total", {"disk"}) == 2);
  CHECK(sum_of(text, "hit_blocks_total", {"peer"}) == 0);
  CHECK(sum_of(text, "match_misses_total", {"absent"}) == 3);
  CHECK(sum_of(text, "match_misses_total", {"behind_a_miss"}) == 4);
  CHECK(count("operations_total", "match", "ok") == 2);
  CHECK(count("operations_total", "match", "sdk_timeout") == 1);
  CHECK(count("operations_total", "match", "overloaded") == 1);
  CHECK(count("operations_total", "load", "miss") == 1);
  CHECK(count("blocks_total", "match", "ok") == 4);
  CHECK(count("blocks_total", "match", "miss") == 7);
  CHECK(count("blocks_total", "match", "sdk_timeout") == 6);
  CHECK(count("blocks_total", "match", "overloaded") == 7);
  CHECK(count("blocks_total", "load", "ok") == 5);
  CHECK(count("blocks_total", "save", "ok") == 8);
  CHECK(count("blocks_total", "save", "already_stored") == 1);
  CHECK(sum_of(text, "copied_bytes_total", {"load"}) == 5 * 4096);
  CHECK(sum_of(text, "copied_bytes_total", {"save"}) == 8 * 4096);
  CHECK(sum_of(text, "pool_parts") == 4);
  CHECK(sum_of(text, "pool_evictions_total") == 6);
  CHECK(sum_of(text, "lost_parts_total") == 0);
  CHECK(sum_of(text, "spills_total", {"written"}) == 8);
  CHECK(sum_of(text, "operation_seconds_bucket", {"match", R"(le="0.05")"}) == 3);
  CHECK(sum_of(text, "operation_seconds_bucket", {"match", R"(le="0.1")"}) == 4);
  CHECK(sum_of(text, "operation_seconds_sum", {"match"}) == 0.07);

  CHECK(passes_promtool(text));
  CHECK_FALSE(has_controls(text));
  CHECK(text.find(R"(cache="a\"} 1\\x0ab\\x1b[2J\\xff\\",)") != std::string::npos);
}

TEST_CASE("blocks outside a sliding window do not count as absent") {
  World world;
  const Cache cache = world.open(spec_of(64));
  REQUIRE(put(cache, chain(1, 10)).ok());
  REQUIRE(cache.match(chain(1, 10), Query::sliding_window(2)).wait()->blocks == 10);
  const std::string text = *world.runtime().metrics();
  CHECK(sum_of(text, "match_misses_total", {"outside_window"}) == 8);
  CHECK(sum_of(text, "match_misses_total") == 8);
}

TEST_CASE("evictions and the pool's use are counted") {
  World world({.max_blocks = 4});
  const Cache cache = world.open(spec_of(4096));
  REQUIRE((put(cache, chain(1, 4)).ok() && put(cache, chain(2, 3)).ok()));
  const std::string full = *world.runtime().metrics();
  CHECK(sum_of(full, "lost_parts_total") == 3);
  CHECK(sum_of(full, "used_bytes", {"memory"}) >= 4 * 4096);
  REQUIRE(cache.reset().wait().ok());
  world.run_until_idle();
  CHECK(sum_of(*world.runtime().metrics(), "used_bytes", {"memory"}) == 0);
}

TEST_CASE("every code has its own counter, however the codes of a report lie") {
  std::vector<Code> known;
  for (int number = 0; number < 300; ++number) {
    if (to_string(Code{number}) != to_string(Code{-1})) known.push_back(Code{number});
  }
  std::mt19937_64 random(1);
  std::vector<Code> codes;
  for (int run = 0; run < 2000; ++run) {
    codes.insert(codes.end(), 1 + random() % (run % 2 == 0 ? 2 : 100),
                 known[random() % known.size()]);
  }
  core::CodeCounts counts;
  CHECK(std::cmp_equal(counts.add_each(codes), std::ranges::count(codes, miss)));
  std::size_t total = 0;
  for (std::size_t slot = 0; slot < core::CodeCounts::slots; ++slot) {
    CHECK(std::cmp_equal(counts.at(slot),
                         std::ranges::count(codes, core::CodeCounts::code_at(slot))));
    total += counts.at(slot);
  }
  CHECK(total == codes.size());
}

}  // namespace
}  // namespace kvactor::test
