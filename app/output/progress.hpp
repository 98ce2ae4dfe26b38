#pragma once

#include <string>
#include <string_view>

namespace kvactor::app {

/// A progress line on stderr, which is overwritten and finally erased. It is silent unless stderr
/// is a terminal.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Writes only when the text changes, so a loop may report its percentage at every step.
  void show(std::string_view text);

 private:
  bool terminal_;
  std::string shown_;
};

}  // namespace kvactor::app
