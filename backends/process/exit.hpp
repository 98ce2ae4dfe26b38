#pragma once

// The host may call `exit` while actors run, and OpenSSL, UCX and CUDA then free their tables. One
// gate for the whole process closes before they do, and each step in those libraries passes it.

namespace kvactor::backends {

/// Call it once for each library, after initialising that: exit handlers run in reverse order. The
/// handler waits up to half a second for the steps in progress.
void register_exit_handler();

/// One step, which should not block. It takes no lock, and may be nested.
class ExitGuard {
 public:
  ExitGuard() noexcept;
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
  ~ExitGuard();

  /// If so, the step must not call the library, even to free something.
  [[nodiscard]] bool is_too_late() const { return is_too_late_; }

 private:
  bool is_too_late_;
};

}  // namespace kvactor::backends
