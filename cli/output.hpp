#pragma once

// What the commands print on stdout.

#include <span>
#include <string>
#include <string_view>

#include "bench/row.hpp"
#include "cli/replay.hpp"

namespace kvactor::cli {

std::string replay_text(const ReplayStats& stats);
std::string replay_json(const ReplayStats& stats);

std::string bench_text(double scale, std::span<const bench::Row> rows);
std::string bench_json(std::string_view name, double scale, std::span<const bench::Row> rows);

}  // namespace kvactor::cli
