#pragma once

#include <chrono>
#include <cstdarg>
#include <functional>
#include <string>
#include <vector>

#include <ucs/debug/log_def.h>

#include "kvactor/result.hpp"

namespace kvactor::backends::ucx {

/// Takes the warnings and errors that UCX logs on this thread while it lives. Those of other
/// threads may be about the host's own use of UCX, and are left alone.
class Log {
 public:
  Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  [[nodiscard]] const std::vector<std::string>& lines() const { return lines_; }
  /// Adds the lines to a failure's message, in brackets.
  Status explain(const Status& failure) const;

  static ucs_log_func_rc_t handle(const char* file, unsigned line, const char* function,
                                  ucs_log_level_t level,
                                  const ucs_log_component_config_t* component, const char* format,
                                  va_list arguments);

 private:
  Log* outer_;
  std::vector<std::string> lines_;
};

/// Passes on a few lines a minute.
class Warnings {
 public:
  explicit Warnings(std::function<void(const std::string&)> warn) : warn_(std::move(warn)) {}

  void report(const std::string& line);
  /// Leaves out the lines about unused settings, and about a peer that has gone, since its streams
  /// say that.
  void report(const Log& log);

 private:
  std::function<void(const std::string&)> warn_;
  std::chrono::steady_clock::time_point period_end_;
  int allowed_ = 0;
};

}  // namespace kvactor::backends::ucx
