#include <vector>

#include <fmt/format.h>

#include "app/output/figures.hpp"
#include "app/output/json_line.hpp"
#include "cli/output/reports.hpp"

namespace kvactor::cli {
namespace {

using app::Json;

app::Cells call_cells(const char* name, const CallStats& calls) {
  app::Cells cells{name, app::grouped(calls.seconds.size())};
  if (calls.seconds.empty()) return cells;
  for (const double share : {0.5, 0.9, 0.99}) {
    cells.push_back(app::rounded_time(app::quantile(calls.seconds, share)));
  }
  if (calls.copied_bytes == 0) return cells;
  cells.push_back(app::rounded_size(calls.copied_bytes));
  const double rate = static_cast<double>(calls.copied_bytes) / app::sum(calls.seconds);
  cells.push_back(app::rounded(rate / 1e9) + " GB/s");
  return cells;
}

Json calls_json(const CallStats& calls) {
  return {{"calls", calls.seconds.size()},
          {"seconds", app::sum(calls.seconds)},
          {"copied_bytes", calls.copied_bytes},
          {"p50_us", app::quantile(calls.seconds, 0.5) * 1e6},
          {"p90_us", app::quantile(calls.seconds, 0.9) * 1e6},
          {"p99_us", app::quantile(calls.seconds, 0.99) * 1e6}};
}

}  // namespace

std::string replay_text(const ReplayStats& stats) {
  std::vector<app::Cells> summary{
      {"requests",
       fmt::format("{} in {}", app::grouped(stats.requests), app::rounded_time(stats.seconds))},
      {"hit ratio", fmt::format("{:.2f}% ({} of {} blocks)", 100 * stats.hit_ratio(),
                                app::grouped(stats.hit_blocks), app::grouped(stats.blocks))},
      {"wrong blocks", app::grouped(stats.wrong_blocks) + " (every loaded byte is checked)"}};
  if (stats.peer_hit_blocks > 0) {
    summary.push_back(
        {"peer hits", fmt::format("{} blocks ({} from the holder's memory, {} from its disk)",
                                  app::grouped(stats.peer_hit_blocks),
                                  app::grouped(stats.peer_hit_blocks - stats.peer_disk_hit_blocks),
                                  app::grouped(stats.peer_disk_hit_blocks))});
  }
  if (const Statistics::Disk& disk = stats.disk; disk.used_bytes + disk.spills_failed > 0) {
    summary.push_back(
        {"disk hits", fmt::format("{} blocks (with {}, {})", app::grouped(stats.disk_hit_blocks),
                                  disk.uses_io_uring ? "io_uring" : "plain reads",
                                  disk.uses_direct_io ? "direct" : "through the page cache")});
    summary.push_back(
        {"spills",
         fmt::format("{} written, {} dropped, {} failed; {} on disk",
                     app::grouped(disk.spills_written), app::grouped(disk.spills_dropped),
                     app::grouped(disk.spills_failed), app::rounded_size(disk.used_bytes))});
    if (disk.spills_declined + disk.parts_rewritten > 0) {
      summary.push_back({"full disk", fmt::format("{} spills declined, {} blocks rewritten",
                                                  app::grouped(disk.spills_declined),
                                                  app::grouped(disk.parts_rewritten))});
    }
  }
  if (const Statistics::Store& store = stats.store; store.requests + stats.store_hit_blocks > 0) {
    summary.push_back(
        {"store hits", fmt::format("{} blocks ({} requests in all, {} failed)",
                                   app::grouped(stats.store_hit_blocks),
                                   app::grouped(store.requests), app::grouped(store.errors))});
    summary.push_back(
        {"uploads",
         fmt::format("{} written, {} dropped, {} failed", app::grouped(store.uploads_written),
                     app::grouped(store.uploads_dropped), app::grouped(store.uploads_failed))});
  }
  if (stats.no_space_blocks > 0) {
    summary.push_back({"not saved", app::grouped(stats.no_space_blocks) +
                                        " blocks of chains larger than the cache"});
  }
  return app::table("<<", summary) + "\n" +
         app::table("<>>>>>>", {{"latency", "calls", "p50", "p90", "p99", "copied", "throughput"},
                                call_cells("match", stats.matches),
                                call_cells("load", stats.loads),
                                call_cells("save", stats.saves)});
}

std::string replay_json(const ReplayStats& stats) {
  const Json json{{"requests", stats.requests},
                  {"blocks", stats.blocks},
                  {"hit_blocks", stats.hit_blocks},
                  {"hit_ratio", stats.hit_ratio()},
                  {"hits",
                   {{"memory", stats.hit_blocks - stats.disk_hit_blocks - stats.peer_hit_blocks -
                                   stats.store_hit_blocks},
                    {"disk", stats.disk_hit_blocks},
                    {"peer", stats.peer_hit_blocks},
                    {"store", stats.store_hit_blocks}}},
                  {"peer_hits",
                   {{"memory", stats.peer_hit_blocks - stats.peer_disk_hit_blocks},
                    {"disk", stats.peer_disk_hit_blocks}}},
                  {"wrong_blocks", stats.wrong_blocks},
                  {"no_space_blocks", stats.no_space_blocks},
                  {"spills",
                   {{"written", stats.disk.spills_written},
                    {"dropped", stats.disk.spills_dropped},
                    {"failed", stats.disk.spills_failed},
                    {"declined", stats.disk.spills_declined},
                    {"rewritten", stats.disk.parts_rewritten}}},
                  {"uploads",
                   {{"written", stats.store.uploads_written},
                    {"dropped", stats.store.uploads_dropped},
                    {"failed", stats.store.uploads_failed}}},
                  {"store_requests", stats.store.requests},
                  {"flush_error", stats.flush_error.empty() ? Json() : Json(stats.flush_error)},
                  {"seconds", stats.seconds},
                  {"match", calls_json(stats.matches)},
                  {"load", calls_json(stats.loads)},
                  {"save", calls_json(stats.saves)}};
  return app::json_line(json);
}

}  // namespace kvactor::cli
