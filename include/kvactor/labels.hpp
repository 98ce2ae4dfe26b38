#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kvactor/export.hpp"

namespace kvactor {

/// The ids that identify an operation. They are fixed when the operation is called, follow it to
/// every actor and node, and appear in its result, its log lines and its spans.
struct Labels {
  /// Unique within its runtime, and all but certainly within its cluster.
  std::uint64_t operation_id = 0;
  /// From `Options`, or else from the runtime's `Correlation`.
  std::uint64_t external_id = 0;
  std::string trace_id{};
};

/// The calls of a cache. Later releases add kinds at the end.
enum class OperationKind : std::uint8_t {
  match,
  load,
  prefetch,
  save,
  begin_write,
  join_write,
  write,
  finish_write,
  inspect,
  remove,
  reset,
  flush,
  retain,
  release,
};

/// The enumerator's name.
KVACTOR_API std::string_view to_string(OperationKind kind) noexcept;

}  // namespace kvactor
