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
  /// `name` and `actor` stay valid as long as the process. Later releases may change their values.
  std::string_view name{};
  std::string_view actor{};
  /// The trace id is cut to its first 256 bytes.
  Labels labels{};
  std::uint64_t node = 0;
  /// By the wall clock of the node's host.
  std::chrono::sys_time<Duration> start{};
  Duration duration{};
  /// `cancelled` for a step that its operation did not wait for, as after a timeout.
  Code code = Code::ok;
};

/// Spans, in the order in which they ended.
struct Spans {
  std::vector<Span> spans{};
  /// How many spans before these were dropped for lack of room.
  std::uint64_t lost = 0;
};

struct TraceOptions {
  /// The most spans that the buffer keeps. Beyond that it drops the oldest.
  std::size_t capacity = 65'536;
  /// If set, this receives the buffered spans within 100 ms. It runs on the completion thread, like
  /// an operation's callback, and for the last time inside `shutdown`.
  std::function<void(Spans)> sink{};
};

/// Chrome's trace JSON, which Perfetto opens: a process for each node, tracks for each actor, and a
/// flow through each operation. The spans may be from several nodes.
KVACTOR_API Result<std::string> to_chrome_trace(std::span<const Span> spans) noexcept;

}  // namespace kvactor
