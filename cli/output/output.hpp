#pragma once

// What the commands print on stdout, and the plot of a sweep.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "bench/harness/row.hpp"
#include "cli/replay/replay.hpp"
#include "cli/replay/sweep.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::cli {

/// What `serve` has started, besides its settings.
struct Ready {
  std::string_view role;
  std::optional<std::string> http;
  std::optional<std::string> file_storage;
  std::uint64_t file_storage_bytes = 0;
};

/// What `serve` says once it has started.
std::string ready_text(const Ready& ready, const config::Settings& settings);
std::string ready_json(const Ready& ready, const config::Settings& settings);

std::string keygen_text(const std::string& path);
std::string keygen_json(const std::string& path);

std::string replay_text(const ReplayStats& stats);
std::string replay_json(const ReplayStats& stats);

std::string sweep_text(const Sweep& sweep);
std::string sweep_json(const Sweep& sweep);
/// A whole SVG file. The name may be any bytes.
std::string sweep_svg(const Sweep& sweep, std::string_view trace_name);

std::string bench_text(double scale, std::span<const bench::Row> rows);
std::string bench_json(std::string_view name, double scale, std::span<const bench::Row> rows);

}  // namespace kvactor::cli
