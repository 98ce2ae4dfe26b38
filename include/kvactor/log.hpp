#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "kvactor/export.hpp"
#include "kvactor/labels.hpp"
#include "kvactor/result.hpp"

namespace kvactor {

enum class LogLevel : std::uint8_t { debug, info, warning, error, off };

/// The enumerator's name.
KVACTOR_API std::string_view to_string(LogLevel level) noexcept;

/// One log line. The runtime owns what the record points to, which is valid only during the
/// callback.
struct LogRecord {
  LogLevel level = LogLevel::warning;
  /// One line of UTF-8 without control characters.
  std::string_view message{};
  /// Null unless the line is about an operation.
  const Labels* labels = nullptr;
};

struct LogOptions {
  /// The lowest level that is logged. By default `KVACTOR_LOG_LEVEL`, or else `warning`.
  std::optional<LogLevel> level{};
  /// The rate limit of each level. A later line says how many lines were left out.
  std::uint32_t lines_per_second = 100;
  /// Receives the lines, which otherwise go to stderr. It may run on the runtime's threads and on
  /// callers' threads, on several at once, and also shortly after it has been replaced. It must be
  /// brief, and must not call kvactor.
  std::function<void(const LogRecord&)> callback{};
};

/// Configures logging for all runtimes of the process. Any thread may call this at any time, and it
/// does not block. Options that are replaced are never destroyed, nor is what their callback holds.
KVACTOR_API Status set_logging(LogOptions options) noexcept;

}  // namespace kvactor
