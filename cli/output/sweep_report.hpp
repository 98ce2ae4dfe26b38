#pragma once

// What `replay --sweep` prints on stdout, and the plot that it draws.

#include <string>
#include <string_view>

#include "cli/replay/sweep.hpp"

namespace kvactor::cli {

std::string sweep_text(const Sweep& sweep);
std::string sweep_json(const Sweep& sweep);

/// Returns a whole SVG file. `trace_name` need not be valid UTF-8.
std::string sweep_svg(const Sweep& sweep, std::string_view trace_name);

}  // namespace kvactor::cli
