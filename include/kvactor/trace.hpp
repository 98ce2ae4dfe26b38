#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/export.hpp"
#include "kvactor/labels.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

namespace kvactor {

/// What an operation spends time on. Later releases may add stages.
enum class Stage : std::uint8_t {
  operation,  ///< All of it, from the call to its completion.
  admission,  ///< Waiting for a credit, for room in the pool, or for the caller's GPU work.
  lookup,
  disk,
  network,
  copy,
};

/// The enumerator's name.
KVACTOR_API std::string_view to_string(Stage stage) noexcept;

/// One step of an operation on one node, the wait in its actor's mailbox included.
struct Span {
  Stage stage = Stage::operation;
  /// Both texts last as long as the process. Later releases may change their values.
  std::string_view name{};
  std::string_view actor{};
  /// With the first 256 bytes of the trace id.
  Labels labels{};
  std::uint64_t node = 0;
  /// By its host's clock.
  std::chrono::sys_time<Duration> start{};
  Duration duration{};
  /// `cancelled` for a step that its operation did not wait for, as after a timeout.
  Code code = Code::ok;
};

/// Spans, in the order in which they ended.
struct Spans {
  std::vector<Span> spans{};
  /// How many before these the buffer had no room for.
  std::uint64_t lost = 0;
};

struct TraceOptions {
  /// The buffer keeps the newest so many spans.
  std::size_t capacity = 65'536;
  /// If set, it is handed the buffer's spans within 100 ms. It runs like an operation's callback,
  /// and for the last time inside `shutdown`.
  std::function<void(Spans)> sink{};
};

/// Chrome's trace JSON, which Perfetto opens: a process for each node, tracks for each actor, and a
/// flow through each operation. The spans may be from several nodes.
KVACTOR_API Result<std::string> to_chrome_trace(std::span<const Span> spans) noexcept;

}  // namespace kvactor
