#include <algorithm>
#include <string>

#include "bench/harness/comparison.hpp"
#include "app/engine/engine_memory.hpp"
#include "bench/harness/row.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::bench {
namespace {

TEST_CASE("a contest alternates its order, and keeps nothing of the first round") {
  std::string order;
  Samples first;
  Samples second;
  Contest contest;
  contest.enter(first, [&] { return static_cast<double>((order += 'a').size()); });
  contest.enter(second, [&] { return static_cast<double>((order += 'b').size()); });
  while (contest.pairs() < 2) contest.run_round();
  CHECK(order == "abbaab");
  CHECK(first == Samples{4, 5});
  CHECK(second == Samples{3, 6});
}

TEST_CASE("a ratio is the median of the pairs, and above 1 when kvactor is faster") {
  const Samples ours{1, 2, 4, 8, 16};
  const Samples theirs{5, 8, 4, 24, 32};
  const Row rate = throughput_row("copy", "memcpy", {ours, theirs}, 8e9);
  CHECK(rate.value == 2);
  CHECK(rate.baseline_value == 1);
  CHECK(rate.ratio == 3);
  REQUIRE(rate.spread);
  CHECK(rate.spread->low == 2);
  CHECK(rate.spread->high == 4);

  const Row latency = latency_row("match", "unordered_map", {ours, theirs});
  CHECK(latency.value == 4e6);
  CHECK(latency.ratio == 3);
  CHECK(limit_row("pause", "ms", 100, 50).ratio == 0.5);
}

TEST_CASE("the check of a page covers every byte") {
  const Key key{1, 2};
  EngineMemory memory(1, 61, 4);
  memory.fill(0, key);
  CHECK(memory.holds(0, key));
  CHECK_FALSE(memory.holds(0, Key{1, 3}));
  for (std::byte& byte : memory.bytes()) {
    byte = ~byte;
    CHECK_FALSE(memory.holds(0, key));
    byte = ~byte;
  }
}

TEST_CASE("a page with its segments swapped, or poisoned, is wrong") {
  const Key key{1, 2};
  EngineMemory memory(2, 64, 2);
  memory.fill(0, key);
  memory.fill(1, key);
  const auto front = memory.segment(0, 0);
  std::swap_ranges(front.begin(), front.end(), memory.segment(0, 1).begin());
  memory.poison(1);
  CHECK_FALSE(memory.holds(0, key));
  CHECK_FALSE(memory.holds(1, key));
}

}  // namespace
}  // namespace kvactor::bench
