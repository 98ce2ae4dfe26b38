// The built program, from its arguments to its output and exit status.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "bench/baselines/tool.hpp"
#include "kvactor/runtime.hpp"
#include "tests/cli/program.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using Arguments = std::vector<std::string>;
using Json = nlohmann::json;

const std::string trace = R"({"hash_ids": [1, 2, 3]}
{"hash_ids": [1, 2, 4, 5]}
{"hash_ids": []}
{"hash_ids": [1, 2, 3]}
)";

/// Parsing fails unless stdout is one value and nothing else.
Json json_of(const Outcome& outcome) {
  CHECK(outcome.err.empty());
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return Json::parse(outcome.out);
}

Json replay(Arguments arguments, const std::string& input = trace) {
  arguments.insert(arguments.begin(), {"replay", "-", "--json"});
  return json_of(Program().run(std::move(arguments), input));
}

/// How many rows of a tiny run name each baseline.
Outcome run_benchmark(const std::string& benchmark) {
  return Program().run({"bench", benchmark, "--scale", "0.001", "--json"});
}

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

TEST_CASE("the program describes itself") {
  const Program program;
  const Outcome help = program.run({"--help"});
  CHECK(help.status == 0);
  for (const char* command : {"demo", "replay", "bench", "config", "serve", "keygen"}) {
    CHECK_THAT(help.out, says(command));
    CHECK_THAT(program.run({command, "--help"}).out, says("--json"));
  }
  CHECK(program.run({"--version"}).out == "kvactor " + std::string(version()) + "\n");
}

TEST_CASE("replay --json prints the counts as one object") {
  const Json result = replay({"--capacity-blocks", "100"});
  CHECK(result.at("requests") == 4);
  CHECK(result.at("blocks") == 10);
  CHECK(result.at("hit_blocks") == 5);
  CHECK(result.at("hit_ratio") == 0.5);
  CHECK(result.at("hits") == Json{{"memory", 5}, {"disk", 0}, {"peer", 0}});
  CHECK(result.at("wrong_blocks") == 0);
  CHECK(result.at("seconds").is_number());
}

TEST_CASE("replay reads a file, and prints a summary") {
  const Program program;
  const Outcome outcome = program.run({"replay", program.file("a b.jsonl", trace), "--memory=64M"});
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.out, says("50.00% (5 of 10 blocks)"));
  CHECK(outcome.err.empty());
}

TEST_CASE("--capacity-blocks is room for exactly that many") {
  CHECK(replay({"--capacity-blocks", "5", "--policy", "lru"}).at("hit_blocks") == 5);
  CHECK(replay({"--capacity-blocks", "4", "--policy", "lru"}).at("hit_blocks") == 4);
}

TEST_CASE("a capacity far past the machine's memory costs only what the trace needs") {
  CHECK(replay({"--capacity-blocks", "4000000000"}).at("hit_blocks") == 5);
}

TEST_CASE("a chain larger than the cache keeps its head, and is no failure") {
  const Json result = replay({"--capacity-blocks", "2"});
  CHECK(result.at("hit_blocks") == 4);
  CHECK(result.at("no_space_blocks") == 4);
}

TEST_CASE("blocks may have any size, in segments that do not divide it") {
  const auto [size, segments] = GENERATE(table<const char*, const char*>(
      {{"1", "1"}, {"1001", "7"}, {"64 kib", "64"}, {"4.5MiB", "61"}}));
  const Json result =
      replay({"--capacity-blocks", "5", "--block-bytes", size, "--segments", segments});
  CHECK(result.at("hit_blocks") == 5);
  CHECK(result.at("wrong_blocks") == 0);
}

TEST_CASE("a trace without blocks has a hit ratio of 0") {
  CHECK(replay({"--capacity-blocks", "1"}, R"({"hash_ids": []})").at("hit_ratio") == 0);
}

TEST_CASE("replay's flags override its configuration, whose timeouts change no hit") {
  const Program program;
  const std::string file = program.file("kvactor.toml",
                                        "[memory]\nsize = '64MiB'\nmax_blocks = 4\npolicy = 'lru'\n"
                                        "[timeouts]\nmatch = '1us'\nload = '1us'\n");
  CHECK(replay({"--config", file}).at("hit_blocks") == 4);
  CHECK(replay({"--config", file, "--capacity-blocks", "5"}).at("hit_blocks") == 5);
}

TEST_CASE("bad arguments and input exit with 2, name the cause, and print no result") {
  const Program program;
  const std::string bad_trace = program.file("bad.jsonl", trace + "{oops\n");
  const std::string bad_config = program.file("bad.toml", "[memory]\nsise = 1\n");
  const std::vector<std::pair<Arguments, std::string>> cases{
      {{}, "one of: demo, replay"},
      {{"relay"}, "relay"},
      {{"replay"}, "TRACE"},
      {{"replay", bad_trace, "--json"}, "bad.jsonl: line 5"},
      {{"replay", bad_trace + ".gone"}, "No such file"},
      {{"replay", "."}, "Is a directory"},
      {{"replay", "-", "--fast"}, "--fast"},
      {{"replay", "-", "--capacity-blocks", "0"}, "--capacity-blocks"},
      {{"replay", "-", "--capacity-blocks=-1"}, "--capacity-blocks"},
      {{"replay", "-", "--capacity-blocks", "9", "--memory", "1G"}, "excludes"},
      {{"replay", "-", "--memory", "plenty"}, "plenty"},
      {{"replay", "-", "--memory", "1MiB", "--block-bytes", "2MiB"}, "pool"},
      {{"replay", "-", "--memory", "1000000GiB"}, "memory"},
      {{"replay", "-", "--block-bytes", "0"}, "--block-bytes"},
      {{"replay", "-", "--block-bytes", "2GiB"}, "limit of 1GiB"},
      {{"replay", "-", "--segments", "4097"}, "--segments"},
      {{"replay", "-", "--segments", "5000000", "--block-bytes", "8MiB"}, "limit of 16777216"},
      {{"replay", "-", "--policy", "coin"}, "coin"},
      {{"replay", "-", "--config", bad_config}, "sise"},
      {{"replay", "-", "--memory", "0"}, "cluster"},
      {{"replay", "-", "--memory", "0", "--nodes", "2"}, "cluster"},
      {{"replay", "-", "--nodes", "0"}, "--nodes"},
      {{"replay", "-", "--nodes", "65"}, "at most 64"},
      {{"replay", "-", "--nodes", "2", "--memory", "1MiB", "--block-bytes", "2MiB"}, "node 0: "},
      {{"config", bad_config}, "sise"},
      {{"serve"}, "--name"},
      {{"serve", "--name", "a", "--memory", "0"}, "needs a pool"},
      {{"serve", "--listen", "nowhere"}, "listen"},
      {{"serve", "--etcd", "127.0.0.1:1,nowhere"}, "etcd"},
      {{"serve", "--config", bad_config}, "sise"},
      {{"demo", "--requests", "0"}, "--requests"},
      {{"bench"}, "one of: copy, match"},
      {{"bench", "paste"}, "paste"},
      {{"bench", "copy", "--scale", "0"}, "--scale"},
      {{"bench", "copy", "--scale", "nan"}, "--scale"},
  };
  for (const auto& [arguments, cause] : cases) {
    CAPTURE(arguments);
    const Outcome outcome = program.run(arguments, trace);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, says(cause));
    CHECK(outcome.out.empty());
  }
}

TEST_CASE("config prints the effective configuration") {
  const Program program;
  const std::string file = program.file("kvactor.toml", "[memory]\nsize = '2MiB'\n");
  CHECK(json_of(program.run({"config", file, "--json"})).at("memory").at("size") == 2_MiB);
  CHECK(json_of(program.run({"config", "--json"})).at("memory").at("size") == 1_GiB);
}

TEST_CASE("the demo prints hit ratio, throughput and latency") {
  const Outcome outcome = Program().run({"demo", "--requests", "50"});
  CHECK(outcome.status == 0);
  for (const char* figure : {"hit ratio", "GB/s", "p99"}) CHECK_THAT(outcome.out, says(figure));
  CHECK(json_of(Program().run({"demo", "--requests", "5", "--json"})).at("requests") == 5);
}

TEST_CASE("each benchmark prints its rows beside their baselines") {
  using Counts = std::map<std::string, int>;
  CHECK(baselines_of("copy") == Counts{{"memcpy", 8}, {"memcpy_per_segment", 8}, {"limit", 2}});
  CHECK(baselines_of("match") == Counts{{"unordered_map", 2}, {"limit", 3}});
  CHECK(baselines_of("footprint") == Counts{{"limit", 1}, {"before", 1}});
  CHECK(baselines_of("overload") == Counts{{"peak", 1}, {"limit", 2}, {"before", 1}});
  CHECK(baselines_of("scale") == Counts{{"ten_tenths", 6}});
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
  expect("ucx_perftest", "ucx_perftest", 5);
  expect("redis-server", "redis", 6);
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
