// `kvactor replay --sweep`, from its arguments to its table and plot.

#include <utility>

#include <nlohmann/json.hpp>

#include "cli/output/xml_text.hpp"
#include "tests/cli/program.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using Arguments = std::vector<std::string>;
using Json = nlohmann::json;

const std::string swept_trace = R"({"hash_ids": [1, 2, 3]}
{"hash_ids": [1, 2, 4, 5]}
{"hash_ids": []}
{"hash_ids": [1, 2, 3]}
)";

TEST_CASE("a sweep prints each capacity in blocks and bytes, up to the whole trace") {
  const Outcome outcome =
      Program().run({"replay", "-", "--sweep", "--block-bytes=1MiB"}, swept_trace);
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.out, says("blocks     bytes     lru  adaptive  optimum\n"
                               "     1  1.00 MiB  20.00%    20.00%   20.00%\n"
                               "     2  2.00 MiB  40.00%    40.00%   40.00%\n"
                               "     5  5.00 MiB  50.00%    50.00%   50.00%\n"));
  CHECK_THAT(outcome.out, says("adaptive has enough with 5 blocks (5.00 MiB)"));
  CHECK_THAT(outcome.out, says("--plot FILE"));
  CHECK(outcome.err.empty());
}

TEST_CASE("a sweep takes its capacities in any order, and prints one JSON object") {
  const Program program;
  const Outcome outcome = program.run({"replay", "--capacities", "4000000000,4,3,4", "-", "--sweep",
                                       "--json", "--plot", program.file("plot.svg", "")},
                                      swept_trace);
  REQUIRE(outcome.status == 0);
  const Json result = Json::parse(outcome.out);
  CHECK(result.at("unlimited_hit_ratio") == 0.5);
  const Json& rows = result.at("rows");
  REQUIRE(rows.size() == 3);
  CHECK(rows[1].at("capacity_blocks") == 4);
  CHECK(rows[1].at("capacity_bytes") == 4 * 4096);
  CHECK(rows[1].at("hit_blocks") == Json{{"lru", 4}, {"adaptive", 4}, {"optimum", 5}});
  CHECK(rows[2].at("hit_ratio").at("lru") == 0.5);
}

TEST_CASE("the plot has each curve, and the trace's name as text") {
  const Program program;
  const std::string input = GENERATE(true, false) ? swept_trace : R"({"hash_ids": []})";
  const std::string plot = program.file("plot.svg", "");
  const Outcome outcome =
      program.run({"replay", program.file("<b>&.jsonl", input), "--sweep", "--plot", plot});
  REQUIRE(outcome.status == 0);
  const std::string svg = contents_of(plot);
  CHECK(svg.starts_with("<svg xmlns="));
  CHECK(svg.ends_with("</svg>\n"));
  CHECK_THAT(svg, says("&#60;b&#62;&#38;.jsonl"));
  CHECK_THAT(svg, says(">lru<") && says(">adaptive<") && says(">offline optimum<"));
  CHECK_THAT(svg, !says("nan") && !says("inf"));
}

TEST_CASE("any bytes become well-formed XML text") {
  CHECK(cli::xml_text("caf\xC3\xA9 \xF0\x9F\x99\x82", 9) == "caf&#233; &#128578;");
  CHECK(cli::xml_text("\xC3\xA9\xC3\xA9", 1) == "&#233;&#8230;");
  // A control, a stray byte, a cut sequence, an overlong '<', a surrogate and a non-character.
  for (const char* bad : {"\x01", "\xA9", "\xC3", "\xC0\xBC", "\xED\xA0\x80", "\xEF\xBF\xBF"}) {
    CHECK(cli::xml_text(bad + std::string("x"), 9) == "&#65533;x");
  }
}

TEST_CASE("a sweep refuses what it would ignore or cannot do, and leaves the trace alone") {
  const Program program;
  const std::string file = program.file("trace.jsonl", swept_trace);
  const std::vector<std::pair<Arguments, std::string>> cases{
      {{"--plot", file + ".svg"}, "--plot requires --sweep"},
      {{"--capacities", "5"}, "--capacities requires --sweep"},
      {{"--sweep", "--capacity-blocks", "5"}, "--capacity-blocks does not go with --sweep"},
      {{"--sweep", "--memory", "1G"}, "--memory does not go"},
      {{"--sweep", "--policy", "lru"}, "--policy does not go"},
      {{"--sweep", "--segments", "2"}, "--segments does not go"},
      {{"--sweep", "--config", file}, "--config does not go"},
      {{"--sweep", "--capacities", "5,0"}, "--capacities: each must be from 1"},
      {{"--sweep", "--capacities", "5000000000"}, "--capacities: each must be from 1"},
      {{"--sweep", "--capacities", "5,"}, "--capacities"},
      {{"--sweep", "--capacities", "5,many"}, "many"},
      {{"--sweep", "--block-bytes", "2GiB"}, "limit of 1GiB"},
      {{"--sweep", "--plot", file}, "the trace itself"},
      {{"--sweep", "--plot", "-"}, "--plot: needs a file"},
      {{"--sweep", "--plot", file + ".gone/plot.svg"}, "No such file"},
  };
  for (auto [arguments, cause] : cases) {
    arguments.insert(arguments.begin(), {"replay", file});
    CAPTURE(arguments);
    const Outcome outcome = program.run(arguments);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, says(cause));
    CHECK(outcome.out.empty());
  }
  CHECK(contents_of(file) == swept_trace);
}

}  // namespace
}  // namespace kvactor::test
