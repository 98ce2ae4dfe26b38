#include <string>

#include "bench/harness/comparison.hpp"
#include "bench/harness/row.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::bench {
namespace {

TEST_CASE("a comparison alternates its order, and keeps nothing of the first round") {
  std::string order;
  app::Samples first;
  app::Samples second;
  Comparison comparison;
  comparison.add(first, [&] { return static_cast<double>((order += 'a').size()); });
  comparison.add(second, [&] { return static_cast<double>((order += 'b').size()); });
  while (comparison.pairs() < 2) comparison.run_round();
  CHECK(order == "abbaab");
  CHECK(first == app::Samples{4, 5});
  CHECK(second == app::Samples{3, 6});
}

TEST_CASE("a ratio is the median of the pairs, and above 1 when kvactor is faster") {
  const app::Samples ours{1, 2, 4, 8, 16};
  const app::Samples theirs{5, 8, 4, 24, 32};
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

}  // namespace
}  // namespace kvactor::bench
