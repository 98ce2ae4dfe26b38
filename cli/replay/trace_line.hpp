#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "cli/replay/trace.hpp"
#include "kvactor/result.hpp"

namespace kvactor::cli {

/// One JSON object of a trace: a request, or a conversation with a list of `requests`.
struct TraceEntry {
  /// The `hash_ids` of each request in order, or nothing for a request that has none.
  std::vector<std::optional<std::vector<BlockId>>> requests;
  /// The `reuse` of each request, or nothing for one that has none.
  std::vector<std::optional<bool>> reuse;
  /// Whether the same ids mean other blocks in another entry.
  bool has_own_ids = false;
};

/// Fields other than `hash_ids`, `reuse`, `requests` and `hash_id_scope` are checked for syntax and
/// ignored.
Result<TraceEntry> parse_trace_line(std::string_view line);

}  // namespace kvactor::cli
