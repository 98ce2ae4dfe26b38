#pragma once

#include <fstream>
#include <string>

#include <fmt/format.h>

#include "app/input/configuration.hpp"
#include "app/output/figures.hpp"
#include "core/model/limits.hpp"
#include "runtime/observe/chrome_trace.hpp"

namespace kvactor::cli {

/// How many spans a run keeps. A span takes about 130 bytes in memory, and twice that in the file.
inline constexpr std::size_t kept_spans = core::max_keys;

inline std::string events_of(const Spans& taken) {
  if (taken.lost != 0) {
    app::warn(fmt::format("the trace has only the last {} spans, and lacks {}",
                          app::grouped(kept_spans), app::grouped(taken.lost)));
  }
  return detail::chrome_events(taken.spans);
}

/// The file to which `--trace` writes the spans.
class SpanFile {
 public:
  /// Throws at once if the file cannot be written. Its old contents stay until `write`.
  explicit SpanFile(std::string path) : path_(std::move(path)) {
    if (!std::ofstream(path_, std::ios::app))
      throw app::BadInput("--trace: cannot write to " + path_);
  }

  void write(std::string_view events) const {
    std::ofstream file(path_);
    if (!(file << detail::chrome_trace_of(events) << std::flush)) {
      throw std::runtime_error("cannot write the trace to " + path_);
    }
  }

 private:
  std::string path_;
};

}  // namespace kvactor::cli
