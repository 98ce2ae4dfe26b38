#pragma once

// A figure for work that failed would be worthless, so these throw instead.

#include <chrono>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "kvactor/options.hpp"
#include "kvactor/report.hpp"
#include "kvactor/result.hpp"

namespace kvactor::app {

/// With a deadline so far off that a busy machine changes the time taken, and nothing else.
inline Options long_timeout() {
  return {.timeout = std::chrono::minutes(10)};
}

inline void require(const Status& status, std::string_view what) {
  if (status.ok()) return;
  throw std::runtime_error(
      fmt::format("{} failed: {} ({})", what, status.message(), to_string(status.code())));
}

template <class T>
T value_of(Result<T> result, std::string_view what) {
  require(result, what);
  return *std::move(result);
}

/// Every block must be `ok`: a match that missed, or a save that found its blocks there, did less.
inline void require_every_block(const Result<Report>& report, std::string_view what) {
  require(report, what);
  if (report->count(Code::ok) == report->codes.size()) return;
  throw std::runtime_error(fmt::format("{} covered only {} of {} blocks", what,
                                       report->count(Code::ok), report->codes.size()));
}

}  // namespace kvactor::app
