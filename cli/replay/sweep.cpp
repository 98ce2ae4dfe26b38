#include "cli/replay/sweep.hpp"

#include <algorithm>
#include <utility>

#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "app/input/bad_input.hpp"
#include "app/output/figures.hpp"
#include "app/output/progress.hpp"
#include "cli/replay/simulation.hpp"
#include "core/eviction/policy.hpp"
#include "runtime/config/quantities.hpp"

namespace kvactor::cli {
namespace {

constexpr std::size_t most_capacities = 1000;
/// The default series spans this factor.
constexpr std::uint64_t default_range = 2000;

/// 1, 2, 5, 10 and so on, and last the room that holds everything.
std::vector<std::uint64_t> default_capacities(std::uint64_t distinct_blocks) {
  std::vector<std::uint64_t> capacities;
  for (std::uint64_t decade = 1; decade < distinct_blocks; decade *= 10) {
    for (const std::uint64_t blocks : {decade, 2 * decade, 5 * decade}) {
      if (blocks < distinct_blocks && blocks * default_range >= distinct_blocks) {
        capacities.push_back(blocks);
      }
    }
  }
  capacities.push_back(std::max<std::uint64_t>(distinct_blocks, 1));
  return capacities;
}

}  // namespace

std::vector<std::uint64_t> parse_capacities(const std::string& list) {
  const std::vector<std::string> items = absl::StrSplit(list, ',');
  std::vector<std::uint64_t> capacities;
  for (const std::string& item : items) {
    const auto blocks = config::parse_count(item);
    if (!blocks) throw app::BadInput(fmt::format("--capacities: {}", blocks.message()));
    // A pool has no more entries than it has ids.
    if (*blocks == 0 || *blocks > core::no_entry) {
      throw app::BadInput(fmt::format("--capacities: each must be from 1 to {} blocks",
                                      app::grouped(core::no_entry)));
    }
    capacities.push_back(*blocks);
  }
  if (capacities.size() > most_capacities) {
    throw app::BadInput(fmt::format("--capacities: more than the limit of {}", most_capacities));
  }
  return capacities;
}

Sweep sweep(const Trace& trace, std::vector<std::uint64_t> capacities_blocks,
            std::uint64_t block_bytes) {
  if (capacities_blocks.empty()) capacities_blocks = default_capacities(trace.distinct_blocks());
  std::ranges::sort(capacities_blocks);
  capacities_blocks.erase(std::unique(capacities_blocks.begin(), capacities_blocks.end()),
                          capacities_blocks.end());

  const Simulation simulation(trace);
  Sweep result{.requests = trace.requests().size(),
               .blocks = simulation.blocks(),
               .distinct_blocks = trace.distinct_blocks(),
               .block_bytes = block_bytes,
               .capacities_blocks = std::move(capacities_blocks),
               .curves = {}};
  app::Progress progress;
  const auto add_curve = [&](std::string_view name, const auto& hits_with) {
    Sweep::Curve& curve = result.curves.emplace_back(Sweep::Curve{std::string(name), {}});
    for (const std::uint64_t blocks : result.capacities_blocks) {
      progress.show(fmt::format("sweeping: {} with {} blocks", name, app::grouped(blocks)));
      curve.hit_blocks.push_back(hits_with(blocks));
    }
  };
  for (const std::string_view name : core::policy_names) {
    add_curve(name, [&](std::uint64_t blocks) {
      return simulation.hits(*core::make_policy(name), blocks);
    });
  }
  add_curve("optimum", [&](std::uint64_t blocks) { return simulation.optimal_hits(blocks); });
  return result;
}

}  // namespace kvactor::cli
