#include <algorithm>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/output/figures.hpp"
#include "cli/output/output.hpp"
#include "app/output/table.hpp"

namespace kvactor::cli {
namespace {

Cells call_cells(const char* name, const CallStats& calls) {
  Cells cells{name, grouped(calls.seconds.size())};
  if (calls.seconds.empty()) return cells;
  for (const double share : {0.5, 0.9, 0.99}) {
    cells.push_back(rounded_time(bench::quantile(calls.seconds, share)));
  }
  if (calls.copied_bytes == 0) return cells;
  cells.push_back(rounded_size(calls.copied_bytes));
  const double rate = static_cast<double>(calls.copied_bytes) / bench::sum(calls.seconds);
  cells.push_back(rounded(rate / 1e9) + " GB/s");
  return cells;
}

Cells row_cells(const bench::Row& row) {
  Cells cells{row.name,     rounded(row.value),          row.unit,
              row.baseline, rounded(row.baseline_value), fmt::format("{:.2f}", row.ratio)};
  cells.push_back(row.spread ? fmt::format("{:.2f}-{:.2f}", row.spread->low, row.spread->high)
                             : "");
  if (row.target) {
    cells.push_back(
        fmt::format("{:.2f} {}", *row.target, row.ratio >= *row.target ? "met" : "MISSED"));
  }
  return cells;
}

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
    text += fmt::format("  {} has enough with {} blocks ({})\n", curve.name, grouped(blocks),
                        rounded_size(blocks * sweep.block_bytes));
  }
  return text;
}

}  // namespace

std::string ready_text(const Ready& ready, const config::Settings& settings) {
  const config::Settings::Cluster& cluster = settings.cluster;
  std::string text = fmt::format("ready: {}", ready.role);
  if (cluster.name) text += ", cluster " + *cluster.name;
  if (cluster.listen) text += ", listen " + *cluster.listen;
  if (cluster.leader) text += ", leader " + *cluster.leader;
  if (cluster.etcd) text += fmt::format(", etcd {}", fmt::join(*cluster.etcd, ","));
  if (ready.http) text += ", http " + *ready.http;
  if (ready.file_storage) {
    text += fmt::format(", files {} in {}", rounded_size(ready.file_storage_bytes),
                        *ready.file_storage);
  }
  text += ", memory " + rounded_size(settings.memory.size_bytes);
  if (!settings.disk.path) return text + ", no disk\n";
  return text + fmt::format(", disk {} in {}\n", rounded_size(settings.disk.size_bytes.value_or(0)),
                            *settings.disk.path);
}

std::string keygen_text(const std::string& path) {
  return fmt::format(
      "Wrote {}. Copy it to every host of the cluster, and name it there with --credential or\n"
      "cluster.credential. Keep it secret: whoever has it can read and write every block.\n",
      path);
}

std::string replay_text(const ReplayStats& stats) {
  std::vector<Cells> summary{
      {"requests", fmt::format("{} in {}", grouped(stats.requests), rounded_time(stats.seconds))},
      {"hit ratio", fmt::format("{:.2f}% ({} of {} blocks)", 100 * stats.hit_ratio(),
                                grouped(stats.hit_blocks), grouped(stats.blocks))},
      {"wrong blocks", grouped(stats.wrong_blocks) + " (every loaded byte is checked)"}};
  if (stats.peer_hit_blocks > 0) {
    summary.push_back({"peer hits", grouped(stats.peer_hit_blocks) + " blocks"});
  }
  if (const Statistics::Disk& disk = stats.disk; disk.used_bytes + disk.spills_failed > 0) {
    summary.push_back(
        {"disk hits", fmt::format("{} blocks (with {}, {})", grouped(stats.disk_hit_blocks),
                                  disk.uses_io_uring ? "io_uring" : "plain reads",
                                  disk.uses_direct_io ? "direct" : "through the page cache")});
    summary.push_back(
        {"spills", fmt::format("{} written, {} dropped, {} failed; {} on disk",
                               grouped(disk.spills_written), grouped(disk.spills_dropped),
                               grouped(disk.spills_failed), rounded_size(disk.used_bytes))});
  }
  if (stats.no_space_blocks > 0) {
    summary.push_back(
        {"not saved", grouped(stats.no_space_blocks) + " blocks of chains larger than the cache"});
  }
  return table("<<", summary) + "\n" +
         table("<>>>>>>", {{"latency", "calls", "p50", "p90", "p99", "copied", "throughput"},
                           call_cells("match", stats.matches),
                           call_cells("load", stats.loads),
                           call_cells("save", stats.saves)});
}

std::string sweep_text(const Sweep& sweep) {
  std::vector<Cells> lines{{"blocks", "bytes"}};
  for (const Sweep::Curve& curve : sweep.curves) lines[0].push_back(curve.name);
  for (std::size_t i = 0; i < sweep.capacities_blocks.size(); ++i) {
    const std::uint64_t blocks = sweep.capacities_blocks[i];
    Cells& cells =
        lines.emplace_back(Cells{grouped(blocks), rounded_size(blocks * sweep.block_bytes)});
    for (const Sweep::Curve& curve : sweep.curves) {
      cells.push_back(fmt::format("{:.2f}%", 100 * sweep.ratio(curve.hit_blocks[i])));
    }
  }
  return fmt::format(
      "{} requests, {} blocks, {} distinct.\n"
      "Hit ratio by capacity, at {} a block (--block-bytes):\n\n{}\n{}",
      grouped(sweep.requests), grouped(sweep.blocks), grouped(sweep.distinct_blocks),
      rounded_size(sweep.block_bytes), table(std::string(lines[0].size(), '>'), lines),
      enough_room_text(sweep));
}

std::string bench_text(double scale, std::span<const bench::Row> rows) {
  std::vector<Cells> lines{{"", "kvactor", "unit", "baseline", "", "ratio", "spread", "target"}};
  for (const bench::Row& row : rows) lines.push_back(row_cells(row));
  std::string text = table("<><<>><<", lines);
  text += "\nAbove a ratio of 1, kvactor does better. A spread is the middle half of the pairs.\n";
  if (scale < 1) text += fmt::format("Run at {} of the size that the targets are for.\n", scale);
  return text;
}

}  // namespace kvactor::cli
