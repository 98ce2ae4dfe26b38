#include "backends/transport/ucx/log.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>
#include <utility>

#include <fmt/ranges.h>

namespace kvactor::backends::ucx {
namespace {

constexpr std::size_t max_lines = 16;
constexpr int warnings_per_minute = 4;

thread_local Log* current = nullptr;

bool is_routine(std::string_view line) {
  constexpr std::array signs{
      "Connection refused", "Connection reset",         "Broken pipe",
      "timed out",          "Endpoint timeout",         "unreachable",
      "No route to host",   "connection establishment", "invalid configuration",
      "unused env",         "UCX_WARN_UNUSED_ENV_VARS"};
  return std::ranges::any_of(signs, [&](auto sign) { return line.find(sign) != line.npos; });
}

}  // namespace

Log::Log() : outer_(std::exchange(current, this)) {}

Log::~Log() {
  current = outer_;
}

Status Log::explain(const Status& failure) const {
  if (lines_.empty()) return failure;
  return {failure.code(), fmt::format("{} ({})", failure.message(), fmt::join(lines_, "; "))};
}

ucs_log_func_rc_t Log::handle(const char*, unsigned, const char*, ucs_log_level_t level,
                              const ucs_log_component_config_t*, const char* format,
                              va_list arguments) {
  if (current == nullptr || (level != UCS_LOG_LEVEL_ERROR && level != UCS_LOG_LEVEL_WARN)) {
    return UCS_LOG_FUNC_RC_CONTINUE;
  }
  if (current->lines_.size() < max_lines) {
    std::array<char, 2048> text{};
    (void)std::vsnprintf(text.data(), text.size(), format, arguments);
    current->lines_.emplace_back(text.data());
  }
  return UCS_LOG_FUNC_RC_STOP;
}

void Warnings::report(const Log& log) {
  for (const std::string& line : log.lines()) {
    if (!is_routine(line)) report("UCX: " + line);
  }
}

void Warnings::report(const std::string& line) {
  if (!warn_) return;
  if (const auto now = std::chrono::steady_clock::now(); now >= period_end_) {
    period_end_ = now + std::chrono::minutes(1);
    allowed_ = warnings_per_minute;
  }
  if (allowed_ == 0) return;
  --allowed_;
  warn_(line);
}

}  // namespace kvactor::backends::ucx
