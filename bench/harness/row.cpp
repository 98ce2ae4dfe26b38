#include "bench/harness/row.hpp"

#include <utility>

#include <fmt/format.h>

#include "app/output/figures.hpp"
#include "app/output/json_line.hpp"
#include "kvactor/units.hpp"

namespace kvactor::bench {
namespace {

// The machine's speed drifts during a run, but hardly within a pair. So the ratio is the median of
// the pairs' ratios, and not the ratio of the two medians.
Row paired_row(std::string name, std::string baseline, Pairs seconds) {
  app::Samples ratios;
  for (std::size_t pair = 0; pair < seconds.kvactor.size(); ++pair) {
    ratios.push_back(seconds.baseline.at(pair) / seconds.kvactor[pair]);
  }
  return {
      .name = std::move(name),
      .baseline = std::move(baseline),
      .ratio = app::median(ratios),
      .spread = Spread{app::quantile(ratios, 0.25), app::quantile(ratios, 0.75), ratios.size()}};
}

app::Cells row_cells(const Row& row) {
  app::Cells cells{
      row.name,     app::rounded(row.value),          row.unit,
      row.baseline, app::rounded(row.baseline_value), fmt::format("{:.2f}", row.ratio)};
  cells.push_back(row.spread ? fmt::format("{:.2f}-{:.2f}", row.spread->low, row.spread->high)
                             : "");
  if (row.target) {
    cells.push_back(
        fmt::format("{:.2f} {}", *row.target, row.ratio >= *row.target ? "met" : "MISSED"));
  }
  return cells;
}

app::Json row_json(const Row& row) {
  app::Json json{{"name", row.name},
                 {"unit", row.unit},
                 {"value", row.value},
                 {"baseline", row.baseline},
                 {"baseline_value", row.baseline_value},
                 {"ratio", row.ratio}};
  if (row.spread) {
    json["spread"] = {row.spread->low, row.spread->high};
    json["pairs"] = row.spread->pairs;
  }
  if (row.target) json["target"] = *row.target;
  return json;
}

}  // namespace

Row throughput_row(std::string name, std::string baseline, Pairs seconds, double bytes) {
  Row row = paired_row(std::move(name), std::move(baseline), seconds);
  row.unit = "GB/s";
  row.value = bytes / app::median(seconds.kvactor) / 1e9;
  row.baseline_value = bytes / app::median(seconds.baseline) / 1e9;
  return row;
}

Row latency_row(std::string name, std::string baseline, Pairs seconds) {
  Row row = paired_row(std::move(name), std::move(baseline), seconds);
  row.unit = "us";
  row.value = app::median(seconds.kvactor) * 1e6;
  row.baseline_value = app::median(seconds.baseline) * 1e6;
  return row;
}

Row cost_row(std::string name, std::string unit, double value, std::string baseline,
             double baseline_value) {
  return {.name = std::move(name),
          .unit = std::move(unit),
          .value = value,
          .baseline = std::move(baseline),
          .baseline_value = baseline_value,
          .ratio = baseline_value / value};
}

Row memory_row(std::string name, std::string baseline, std::uint64_t bytes,
               std::uint64_t baseline_bytes) {
  return cost_row(std::move(name), "MiB", static_cast<double>(bytes) / 1_MiB, std::move(baseline),
                  static_cast<double>(baseline_bytes) / 1_MiB);
}

Row limit_row(std::string name, std::string unit, double value, double limit) {
  return cost_row(std::move(name), std::move(unit), value, "limit", limit).with_target(1);
}

std::string report_text(double scale, std::span<const Row> rows) {
  std::vector<app::Cells> lines{
      {"", "kvactor", "unit", "baseline", "", "ratio", "spread", "target"}};
  for (const Row& row : rows) lines.push_back(row_cells(row));
  std::string text = app::table("<><<>><<", lines);
  text += "\nAbove a ratio of 1, kvactor does better. A spread is the middle half of the pairs.\n";
  if (scale < 1) text += fmt::format("Run at {} of the size that the targets are for.\n", scale);
  return text;
}

std::string report_json(std::string_view name, double scale, std::span<const Row> rows) {
  app::Json json{{"benchmark", name}, {"scale", scale}, {"rows", app::Json::array()}};
  for (const Row& row : rows) json["rows"].push_back(row_json(row));
  return app::json_line(json);
}

}  // namespace kvactor::bench
