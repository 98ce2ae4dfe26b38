// `kvactor bench`, from its arguments to its output and exit status.

#include "tests/cli/program.hpp"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "bench/baselines/tool.hpp"
#include "tests/cli/json_output.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using Json = nlohmann::json;

Outcome run_benchmark(const std::string& benchmark) {
  return Program().run({"bench", benchmark, "--scale", "0.001", "--json"});
}

/// How many rows name each baseline.
std::map<std::string, int> baselines_in(const Json& result) {
  std::map<std::string, int> baselines;
  for (const Json& row : result.at("rows")) {
    INFO(row.dump());
    for (const char* text : {"name", "unit", "baseline"}) CHECK(row.at(text).is_string());
    for (const char* figure : {"value", "baseline_value", "ratio"}) {
      CHECK(row.at(figure).is_number());
    }
    const auto baseline = row.at("baseline").get<std::string>();
    if (baseline != "limit" && row.at("unit") != "MiB") {
      CHECK(row.at("pairs").get<int>() >= 15);
      CHECK(row.at("spread").size() == 2);
    }
    ++baselines[baseline];
  }
  return baselines;
}

std::map<std::string, int> baselines_of(const std::string& benchmark) {
  return baselines_in(json_of(run_benchmark(benchmark)));
}

TEST_CASE("bench --help lists the options and the benchmarks") {
  const Outcome help = Program().run({"bench", "--help"});
  CHECK(help.status == 0);
  for (const char* text : {"kvactor bench", "--json", "--scale", "--disk", "copy", "tair", "gpu"}) {
    CHECK_THAT(help.out, says(text));
  }
}

TEST_CASE("bad arguments of bench exit with 2, name the cause, and print no result") {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"bench"}, "one of: copy, match"},
      {{"bench", "paste"}, "paste"},
      {{"bench", "copy", "--scale", "0"}, "--scale"},
      {{"bench", "copy", "--scale", "nan"}, "--scale"},
  };
  for (const auto& [arguments, cause] : cases) {
    CAPTURE(arguments);
    const Outcome outcome = Program().run(arguments);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, says(cause));
    CHECK(outcome.out.empty());
  }
}

TEST_CASE("each benchmark prints its rows beside their baselines") {
  using Counts = std::map<std::string, int>;
  CHECK(baselines_of("copy") == Counts{{"memcpy", 8}, {"memcpy_per_segment", 8}, {"limit", 2}});
  CHECK(baselines_of("match") == Counts{{"unordered_map", 2}, {"limit", 3}});
  CHECK(baselines_of("footprint") == Counts{{"limit", 1}, {"before", 1}});
  CHECK(baselines_of("overload") == Counts{{"peak", 1}, {"limit", 2}, {"before", 1}});
  CHECK(baselines_of("scale") == Counts{{"ten_tenths", 6}});
  CHECK(baselines_of("keeper") == Counts{{"in_process", 10}});
  CHECK(baselines_of("tair") == Counts{{"native", 8}});
  CHECK_THAT(Program().run({"bench", "--scale", "0.001", "match"}).out, says("unordered_map"));
}

TEST_CASE("the peer benchmark has the rows of each installed tool, and names the others") {
  const Outcome outcome = run_benchmark("peer");
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  std::map<std::string, int> expected{{"local", 2}, {"limit", 2}};
  const auto expect = [&](const std::string& tool, const std::string& baseline, int rows) {
    if (bench::is_on_path(tool)) {
      expected[baseline] = rows;
    } else {
      CHECK_THAT(outcome.err, says(tool + " is not installed"));
    }
  };
  expect("ucx_perftest", "ucx_perftest", 7);
  expect("redis-server", "redis", 15);
  CHECK(baselines_in(Json::parse(outcome.out)) == expected);
}

TEST_CASE("the GPU benchmark fails without a GPU or without CUDA, and says which") {
  const Outcome outcome = Program().run({"bench", "gpu", "--json"});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, says(KVACTOR_HAS_CUDA ? "no GPU can be used" : "has no CUDA support"));
  CHECK(outcome.out.empty());
}

}  // namespace
}  // namespace kvactor::test
