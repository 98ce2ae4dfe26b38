#include "tests/soak/report.hpp"

#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "kvactor/result.hpp"

namespace kvactor::soak {
namespace {

using Json = nlohmann::ordered_json;

double rounded(Seconds time) {
  return std::round(time.count() * 1000) / 1000;
}

template <class Names, class Counts>
Json named(const Names& names, const Counts& counts) {
  Json object = Json::object();
  for (std::size_t at = 0; at < names.size(); ++at) object[names.at(at)] = counts.at(at).load();
  return object;
}

Json codes_of(const Board& board) {
  Json kinds = Json::object();
  for (std::size_t kind = 0; kind < kind_count; ++kind) {
    const std::string name(to_string(static_cast<OperationKind>(kind)));
    for (std::size_t code = 0; code < code_count; ++code) {
      const std::uint64_t count = board.calls.at(kind).at(code);
      if (count != 0) kinds[name][std::string(to_string(static_cast<Code>(code)))] = count;
    }
  }
  return kinds;
}

Json growth_of(const Outcome& outcome) {
  if (outcome.survivors.empty()) return "not judged";
  Json nodes = Json::object();
  for (const auto& [name, age, trends] : outcome.survivors) {
    nodes[name]["seconds"] = rounded(age);
    for (std::size_t at = 0; at < resources.size(); ++at) {
      const auto& [earlier, later] = trends.at(at);
      nodes[name][resources.at(at).name] = {{"earlier", {earlier.low, earlier.high}},
                                            {"later", {later.low, later.high}}};
    }
  }
  return nodes;
}

std::string line_of(const Json& value) {
  if (value.empty()) return "none";
  if (value.is_string()) return value;
  if (value.is_array()) return value[0].dump() + ".." + value[1].dump();
  if (!value.is_object()) return value.dump();
  if (value.contains("later")) return line_of(value["earlier"]) + " -> " + line_of(value["later"]);
  std::string line;
  for (const auto& item : value.items()) {
    line += fmt::format("{}{} {}", line.empty() ? "" : ", ", item.key(), line_of(item.value()));
  }
  return line;
}

void print_text(const Json& report) {
  for (const auto& item : report.items()) {
    const Json& value = item.value();
    if (value.empty() || !value.front().is_object()) {
      fmt::print("{:<18}{}\n", item.key(), line_of(value));
      continue;
    }
    fmt::print("{}\n", item.key());
    for (const auto& row : value.items())
      fmt::print("  {:<16}{}\n", row.key(), line_of(row.value()));
  }
}

}  // namespace

void print_report(const Settings& settings, const Board& board, const Outcome& outcome) {
  std::uint64_t operations = 0;
  for (const Count& count : board.styles) operations += count;
  const bool is_violated = !outcome.violation.empty();
  Json report{
      {"seed", settings.seed},
      {"seconds", rounded(outcome.length)},
      {"operations", operations},
      {"styles", named(style_names, board.styles)},
      {"codes", codes_of(board)},
      {"figures", named(figure_names, board.figures)},
      {"faults", outcome.faults},
      {"freezes_in_copy", outcome.copy_freezes},
      {"latest_seconds", rounded(std::chrono::microseconds(board.latest_us))},
      {"recovery_seconds", outcome.recovery ? Json(rounded(*outcome.recovery)) : Json()},
      {"draining_seconds", outcome.draining ? Json(rounded(*outcome.draining)) : Json()},
      {"growth", growth_of(outcome)},
      {"verdict", is_violated                 ? "violated"
                  : outcome.interruption != 0 ? "interrupted"
                                              : "passed"},
  };
  if (settings.json) {
    if (is_violated) report["violation"] = outcome.violation;
    fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    print_text(report);
  }
}

}  // namespace kvactor::soak
