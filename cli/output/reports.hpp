#pragma once

// What `replay`, `demo` and `replay --sweep` print on stdout, and the plot that a sweep draws.

#include <string>
#include <string_view>

#include "cli/replay/replay.hpp"
#include "cli/replay/sweep.hpp"

namespace kvactor::cli {

std::string replay_text(const ReplayStats& stats);
std::string replay_json(const ReplayStats& stats);

std::string sweep_text(const Sweep& sweep);
std::string sweep_json(const Sweep& sweep);

/// Returns a whole SVG file. `trace_name` need not be valid UTF-8.
std::string sweep_svg(const Sweep& sweep, std::string_view trace_name);

}  // namespace kvactor::cli
