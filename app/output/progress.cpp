#include "app/output/progress.hpp"

#include <cstdio>

#include <unistd.h>

namespace kvactor::app {

Progress::Progress() : terminal_(isatty(STDERR_FILENO) == 1) {}

Progress::~Progress() {
  if (!shown_.empty()) std::fprintf(stderr, "\r%*s\r", static_cast<int>(shown_.size()), "");
}

void Progress::show(std::string_view text) {
  if (!terminal_ || text == shown_) return;
  // Spaces cover a longer line on any terminal, which an escape sequence would not.
  const auto width = static_cast<int>(shown_.size());
  shown_ = text;
  std::fprintf(stderr, "\r%-*s", width, shown_.c_str());
}

}  // namespace kvactor::app
