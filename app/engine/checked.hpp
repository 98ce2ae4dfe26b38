#pragma once

// Checks that throw if an operation failed. A replay or a benchmark must not report figures for
// such work.

#include <chrono>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "kvactor/options.hpp"
#include "kvactor/report.hpp"
#include "kvactor/result.hpp"

namespace kvactor::app {

/// Options whose timeout is so long that a busy machine only slows the call, and never fails it.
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

/// Throws unless every block is `ok`. A match that missed, or a save whose blocks were already
/// stored, did less work than was meant.
inline void require_every_block(const Result<Report>& report, std::string_view what) {
  require(report, what);
  if (report->count(Code::ok) == report->codes.size()) return;
  throw std::runtime_error(fmt::format("{} covered only {} of {} blocks", what,
                                       report->count(Code::ok), report->codes.size()));
}

}  // namespace kvactor::app
