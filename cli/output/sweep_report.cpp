#include <algorithm>
#include <span>
#include <vector>

#include <fmt/format.h>

#include "app/output/figures.hpp"
#include "app/output/json_line.hpp"
#include "cli/output/reports.hpp"

namespace kvactor::cli {
namespace {

using app::Json;

/// For each policy, the least of the capacities that gets it nine tenths of the possible hits.
std::string enough_room_text(const Sweep& sweep) {
  if (sweep.possible_hits() == 0) return "No block is used twice, so no cache can help.\n";
  std::string text = fmt::format("Unlimited room hits {:.2f}%. For nine tenths of that,\n",
                                 100 * sweep.ratio(sweep.possible_hits()));
  for (const Sweep::Curve& curve : std::span(sweep.curves).first(sweep.curves.size() - 1)) {
    const auto enough = std::ranges::find_if(curve.hit_blocks, [&](std::uint64_t hit_blocks) {
      return 10 * hit_blocks >= 9 * sweep.possible_hits();
    });
    if (enough == curve.hit_blocks.end()) {
      text += fmt::format("  {} needs more than any of these\n", curve.name);
      continue;
    }
    const std::uint64_t blocks = sweep.capacities_blocks[enough - curve.hit_blocks.begin()];
    text += fmt::format("  {} has enough with {} blocks ({})\n", curve.name, app::grouped(blocks),
                        app::rounded_size(blocks * sweep.block_bytes));
  }
  return text;
}

}  // namespace

std::string sweep_text(const Sweep& sweep) {
  std::vector<app::Cells> lines{{"blocks", "bytes"}};
  for (const Sweep::Curve& curve : sweep.curves) lines[0].push_back(curve.name);
  for (std::size_t i = 0; i < sweep.capacities_blocks.size(); ++i) {
    const std::uint64_t blocks = sweep.capacities_blocks[i];
    app::Cells& cells = lines.emplace_back(
        app::Cells{app::grouped(blocks), app::rounded_size(blocks * sweep.block_bytes)});
    for (const Sweep::Curve& curve : sweep.curves) {
      cells.push_back(fmt::format("{:.2f}%", 100 * sweep.ratio(curve.hit_blocks[i])));
    }
  }
  return fmt::format(
      "{} requests, {} blocks, {} distinct.\n"
      "Hit ratio by capacity, at {} a block (--block-bytes):\n\n{}\n{}",
      app::grouped(sweep.requests), app::grouped(sweep.blocks), app::grouped(sweep.distinct_blocks),
      app::rounded_size(sweep.block_bytes), app::table(std::string(lines[0].size(), '>'), lines),
      enough_room_text(sweep));
}

std::string sweep_json(const Sweep& sweep) {
  Json json{{"requests", sweep.requests},
            {"blocks", sweep.blocks},
            {"distinct_blocks", sweep.distinct_blocks},
            {"block_bytes", sweep.block_bytes},
            {"unlimited_hit_ratio", sweep.ratio(sweep.possible_hits())},
            {"rows", Json::array()}};
  for (std::size_t i = 0; i < sweep.capacities_blocks.size(); ++i) {
    const std::uint64_t blocks = sweep.capacities_blocks[i];
    Json row{{"capacity_blocks", blocks}, {"capacity_bytes", blocks * sweep.block_bytes}};
    for (const Sweep::Curve& curve : sweep.curves) {
      row["hit_blocks"][curve.name] = curve.hit_blocks[i];
      row["hit_ratio"][curve.name] = sweep.ratio(curve.hit_blocks[i]);
    }
    json["rows"].push_back(row);
  }
  return app::json_line(json);
}

}  // namespace kvactor::cli
