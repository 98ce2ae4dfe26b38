#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "tests/support/catch.hpp"

// What Prometheus, a terminal and a trace viewer ask of what they are given.

namespace kvactor::test {

/// Quotes, a line end, an escape code, a byte that is not UTF-8, and a backslash.
inline const std::string hostile = "a\"} 1\nb\x1b[2J\xff\\";
inline const std::string hostile_shown = R"(a"} 1\x0ab\x1b[2J\xff\)";

inline bool has_controls(const std::string& text) {
  return std::ranges::any_of(
      text, [](unsigned char each) { return (each < ' ' && each != '\n') || each == 0xFF; });
}

inline bool passes_promtool(const std::string& metrics) {
  FILE* tool = popen("promtool check metrics", "w");
  REQUIRE(tool != nullptr);
  std::fputs(metrics.c_str(), tool);
  return pclose(tool) == 0;
}

/// Of the samples of this name that have all these labels.
inline double sum_of(const std::string& metrics, const std::string& name,
                     const std::vector<std::string>& labels = {}) {
  double sum = 0;
  for (std::size_t at = 0; (at = metrics.find("\nkvactor_" + name, at)) != std::string::npos;
       ++at) {
    const std::string line = metrics.substr(at + 1, metrics.find('\n', at + 1) - at - 1);
    const auto has = [&](const std::string& label) {
      return line.find(label) != std::string::npos;
    };
    if (line.substr(0, line.find_first_of("{ ")) != "kvactor_" + name ||
        !std::ranges::all_of(labels, has))
      continue;
    sum += std::strtod(line.c_str() + line.rfind(' '), nullptr);
  }
  return sum;
}

/// The slices of a Chrome trace, each with its track's name as `track`. It checks the format's
/// rules: every track has a name and no overlap, and a flow's slices share its id.
inline std::vector<nlohmann::json> slices_of(const std::string& trace) {
  using Track = std::pair<std::int32_t, std::int32_t>;
  std::map<Track, std::string> names;
  std::set<std::int32_t> processes;
  std::map<Track, double> ends;
  std::vector<nlohmann::json> slices;
  nlohmann::json whole = nlohmann::json::parse(trace);
  for (nlohmann::json& event : whole.at("traceEvents")) {
    const Track track(event.at("pid"), event.at("tid"));
    if (event.at("ph") == "M") {
      if (event.at("name") == "process_name") processes.insert(track.first);
      if (event.at("name") == "thread_name") names[track] = event.at("args").at("name");
      continue;
    }
    const double start = event.at("ts");
    const double duration = event.at("dur");
    const bool is_well_formed =
        event.at("ph") == "X" && processes.contains(track.first) && names.contains(track) &&
        duration >= 0 && start >= ends[track] && event.at("flow_out") == true &&
        event.at("flow_in") == (event.at("cat") != "operation") &&
        std::stoull(event.at("bind_id").get<std::string>(), nullptr, 16) ==
            std::stoull(event.at("args").at("operation_id").get<std::string>());
    if (!is_well_formed) FAIL(event.dump());
    ends[track] = start + duration;
    event["track"] = names[track];
    slices.push_back(std::move(event));
  }
  return slices;
}

}  // namespace kvactor::test
