#include <algorithm>
#include <map>
#include <span>
#include <string_view>
#include <thread>

#include <absl/strings/numbers.h>
#include <fmt/core.h>

#include "tests/sim/campaign.hpp"
#include "tests/sim/scale.hpp"

namespace {

constexpr std::string_view usage =
    R"(usage: ./dev sim [--seeds N] [--first-seed S] [--stride D] [--minutes M] [--jobs J] [--failures F]
       ./dev sim --seed S
       ./dev sim --scale NODES
       ./dev sim --planted [NAME...]

  --seeds     Runs so many (by default 1000), but starts none after M minutes or F failures (1)
  --stride    Runs every Dth seed. The multiples of 6 are about the store
  --seed      Replays one, and prints its story
  --scale     Measures the leader of 4, 8, ... NODES nodes
  --planted   Plants bugs one at a time, and says how many seeds it takes to catch each
)";

int refuse(const std::string& why) {
  fmt::print(stderr, "{}sim: {}\n", usage, why);
  return 2;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace kvactor::sim;
  // Each flag with its least value.
  const std::map<std::string_view, std::uint64_t> flags{
      {"--seeds", 1},    {"--first-seed", 0}, {"--minutes", 1}, {"--jobs", 1},
      {"--failures", 1}, {"--seed", 0},       {"--scale", 4},   {"--stride", 1}};
  std::map<std::string_view, std::uint64_t> given;
  for (auto rest = std::span(argv, static_cast<std::size_t>(argc)).subspan(1); !rest.empty();
       rest = rest.subspan(2)) {
    const std::string_view flag = rest[0];
    if (flag == "--help" || flag == "-h") {
      fmt::print("{}", usage);
      return 0;
    }
    if (!flags.contains(flag)) return refuse(fmt::format("there is no option '{}'", flag));
    if (rest.size() < 2 || !absl::SimpleAtoi(rest[1], &given[flag]) ||
        given[flag] < flags.at(flag)) {
      return refuse(fmt::format("{} takes a whole number from {} on", flag, flags.at(flag)));
    }
  }
  if (given.contains("--seed") || given.contains("--scale")) {
    if (given.size() != 1) return refuse("--seed and --scale each stand alone");
    return given.contains("--seed") ? replay(given["--seed"]) : measure_scale(given["--scale"]);
  }

  Campaign campaign{.jobs = std::max(std::thread::hardware_concurrency(), 1U)};
  for (const auto& [flag, value] : given) {
    if (flag == "--seeds") campaign.seeds = value;
    if (flag == "--first-seed") campaign.first_seed = value;
    if (flag == "--stride") campaign.stride = value;
    if (flag == "--jobs") campaign.jobs = value;
    if (flag == "--failures") campaign.most_failures = value;
    if (flag == "--minutes")
      campaign.time_limit = std::chrono::minutes(std::min<std::uint64_t>(value, 1'000'000));
  }
  return run(campaign);
}
