// The built program, from its arguments to its output and exit status.

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "kvactor/runtime.hpp"
#include "tests/cli/json_output.hpp"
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

Json replay(Arguments arguments, const std::string& input = trace) {
  arguments.insert(arguments.begin(), {"replay", "-", "--json"});
  return json_of(Program().run(std::move(arguments), input));
}

TEST_CASE("the program describes itself") {
  const Program program;
  const Outcome help = program.run({"--help"});
  CHECK(help.status == 0);
  CHECK_THAT(help.out, says("bench"));
  for (const char* command : {"demo", "replay", "config", "serve", "keygen"}) {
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
  CHECK(result.at("hits") == Json{{"memory", 5}, {"disk", 0}, {"peer", 0}, {"store", 0}});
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

TEST_CASE("bench hands its arguments to the kvactor-bench that is beside the program") {
  Program program;
  program.run_from_copy();
  const std::filesystem::path benchmarks = program.folder() / "kvactor-bench";

  const Outcome missing = program.run({"bench", "copy"});
  CHECK(missing.status == 1);
  CHECK_THAT(missing.err, says("kvactor-bench is missing"));
  CHECK(missing.out.empty());

  program.file("kvactor-bench", "#!/bin/sh\nprintf '[%s]' \"$@\"\nexit 7\n");
  CHECK_THAT(program.run({"bench", "copy"}).err, says("cannot run"));

  std::filesystem::permissions(benchmarks, std::filesystem::perms::owner_all);
  const Outcome found = program.run({"bench", "--help", "--disk", "a b", "demo", "--scale=1"});
  CHECK(found.status == 7);
  CHECK(found.out == "[--help][--disk][a b][demo][--scale=1]");
}

}  // namespace
}  // namespace kvactor::test
