#include "bench/harness/report.hpp"

#include <vector>

#include <fmt/format.h>

#include "app/output/figures.hpp"
#include "app/output/json_line.hpp"

namespace kvactor::bench {
namespace {

using app::Json;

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

Json row_json(const Row& row) {
  Json json{{"name", row.name},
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
  Json json{{"benchmark", name}, {"scale", scale}, {"rows", Json::array()}};
  for (const Row& row : rows) json["rows"].push_back(row_json(row));
  return app::json_line(json);
}

}  // namespace kvactor::bench
