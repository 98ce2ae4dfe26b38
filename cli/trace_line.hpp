#pragma once

#include <string_view>
#include <vector>

#include "cli/trace.hpp"
#include "kvactor/result.hpp"

namespace kvactor::cli {

/// The `hash_ids` of one JSON object. Its other fields are checked for syntax and ignored.
Result<std::vector<BlockId>> parse_trace_line(std::string_view line);

}  // namespace kvactor::cli
