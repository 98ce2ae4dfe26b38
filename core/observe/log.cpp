#include "core/observe/log.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdlib>

#include <absl/strings/match.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <utf8cpp/utf8.h>

namespace kvactor {
namespace {

constexpr std::array<const char*, 5> level_names{"debug", "info", "warning", "error", "off"};

/// Never freed, so that logging takes no lock.
struct Logging {
  LogOptions options;
  const Logging* replaced = nullptr;
};
std::atomic<const Logging*> current{nullptr};

struct LineQuota {
  std::atomic<std::int64_t> second{0};
  std::atomic<std::uint64_t> lines{0};
  std::atomic<std::uint64_t> left_out{0};
};
std::array<LineQuota, level_names.size()> budgets;

/// Lines that stderr had no room for, since the last one that it took.
std::atomic<std::uint64_t> dropped_lines{0};

/// Whether stderr took all of the text. An actor may be the caller, so this never waits for the
/// reader, and it avoids the `FILE`, whose lock a stuck thread of the host's may hold.
bool offer_to_stderr(std::string_view text) {
  while (!text.empty()) {
    // A pipe without a reader shows an error here, where a write would raise SIGPIPE.
    pollfd stream{STDERR_FILENO, POLLOUT, 0};
    if (poll(&stream, 1, 0) != 1 || stream.revents != POLLOUT) return false;
    const iovec piece{const_cast<char*>(text.data()), std::min<std::size_t>(text.size(), PIPE_BUF)};
    // Another process may have taken that room meanwhile. Only pipes and sockets can say so.
    struct stat status {};
    const bool is_file = fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode);
    ssize_t written = pwritev2(STDERR_FILENO, &piece, 1, -1, is_file ? 0 : RWF_NOWAIT);
    if (written < 0 && errno == EOPNOTSUPP) written = writev(STDERR_FILENO, &piece, 1);
    if (written <= 0) return false;
    text.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

/// Writes a line or drops it. The next line that is written says how many were dropped.
void write_to_stderr(std::string line) {
  const std::uint64_t dropped = dropped_lines.exchange(0);
  if (dropped != 0) {
    line =
        fmt::format("kvactor: warning: {} lines were dropped, since stderr was not being read\n{}",
                    dropped, line);
  }
  if (!offer_to_stderr(line)) dropped_lines += dropped + 1;
}

LogLevel level_of_environment() {
  const char* name = std::getenv("KVACTOR_LOG_LEVEL");
  if (name == nullptr || *name == '\0') return LogLevel::warning;
  for (std::size_t level = 0; level < level_names.size(); ++level) {
    if (absl::EqualsIgnoreCase(name, level_names[level])) return static_cast<LogLevel>(level);
  }
  (void)offer_to_stderr(
      "kvactor: warning: KVACTOR_LOG_LEVEL is none of debug, info, warning, error and off\n");
  return LogLevel::warning;
}

void write(const Logging* logging, const LogRecord& record) {
  if (logging != nullptr && logging->options.callback) return logging->options.callback(record);
  std::string line = fmt::format("kvactor: {}: {}", to_string(record.level), record.message);
  if (const Labels* labels = record.labels) {
    line += fmt::format(" (operation {}, external id {}{}{})", labels->operation_id,
                        labels->external_id, labels->trace_id.empty() ? "" : ", trace id ",
                        core::printable(labels->trace_id));
  }
  line += '\n';
  write_to_stderr(std::move(line));
}

/// Whether a character would control a terminal, break a line or reorder the text around it.
bool is_control_character(char32_t character) {
  const auto is_within = [character](char32_t low, char32_t high) {
    return low <= character && character <= high;
  };
  return character < ' ' || is_within(0x7F, 0x9F) || is_within(0x2028, 0x202E) ||
         is_within(0x2066, 0x2069);
}

}  // namespace

std::string_view to_string(LogLevel level) noexcept {
  return level <= LogLevel::off ? level_names[static_cast<std::size_t>(level)] : "unknown";
}

Status set_logging(LogOptions options) noexcept {
  if (options.level > LogLevel::off) return {Code::invalid_argument, "no such level"};
  auto* logging = new (std::nothrow) Logging{std::move(options), current.load()};
  if (logging == nullptr) return {Code::out_of_resources, "out of memory"};
  while (!current.compare_exchange_weak(logging->replaced, logging)) continue;
  for (LineQuota& budget : budgets) budget.lines = 0;
  return {};
}

bool core::is_logged(LogLevel level) noexcept {
  const Logging* logging = current.load();
  if (logging != nullptr && logging->options.level) return level >= logging->options.level;
  static std::atomic<int> of_environment{-1};
  if (of_environment < 0) of_environment = static_cast<int>(level_of_environment());
  return static_cast<int>(level) >= of_environment;
}

void core::log(LogLevel level, std::string_view message, const Labels* labels) noexcept try {
  if (!is_logged(level)) return;
  const Logging* logging = current.load();
  LineQuota& budget = budgets[static_cast<std::size_t>(level)];
  const std::int64_t second =
      std::chrono::steady_clock::now().time_since_epoch() / std::chrono::seconds(1);
  if (budget.second.exchange(second) != second) budget.lines = 0;
  if (budget.lines++ >=
      (logging != nullptr ? logging->options.lines_per_second : LogOptions().lines_per_second)) {
    ++budget.left_out;
    return;
  }
  if (const std::uint64_t left_out = budget.left_out.exchange(0)) {
    write(logging, {level, fmt::format("{} lines were left out, past the rate limit", left_out)});
  }
  write(logging, {level, printable(message), labels});
} catch (...) {
  // A line is lost, for want of memory or because the callback threw.
}

std::string core::printable(std::string_view text) {
  std::string shown;
  const auto escape = [&shown](std::string_view bytes) {
    for (const char byte : bytes)
      shown += fmt::format("\\x{:02x}", static_cast<std::uint8_t>(byte));
  };
  for (auto next = text.begin(); next != text.end();) {
    const auto valid_end = utf8::find_invalid(next, text.end());
    while (next != valid_end) {
      const auto start = next;
      if (is_control_character(utf8::unchecked::next(next))) {
        escape({start, next});
      } else {
        shown.append(start, next);
      }
    }
    if (valid_end != text.end()) escape({valid_end, ++next});
  }
  return shown;
}

}  // namespace kvactor
