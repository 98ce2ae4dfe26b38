#pragma once

#include <chrono>
#include <cstdarg>
#include <functional>
#include <string>
#include <vector>

#include <ucs/debug/log_def.h>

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
  /// The lines in brackets, to end a message with. Empty if there are none.
  [[nodiscard]] std::string details() const;

  static ucs_log_func_rc_t handle(const char* file, unsigned line, const char* function,
                                  ucs_log_level_t level,
                                  const ucs_log_component_config_t* component, const char* format,
                                  va_list arguments);

 private:
  Log* outer_;
  std::vector<std::string> lines_;
};

/// Passes on a few lines a minute, and none about a peer that has gone: its parcels say that.
class Warnings {
 public:
  explicit Warnings(std::function<void(const std::string&)> warn) : warn_(std::move(warn)) {}

  void report(const std::string& line);

 private:
  std::function<void(const std::string&)> warn_;
  std::chrono::steady_clock::time_point period_end_;
  int allowed_ = 0;
};

}  // namespace kvactor::backends::ucx
