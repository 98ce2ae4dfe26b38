#pragma once

// The host may call `exit` while actors run, and OpenSSL, UCX and CUDA then free their tables. So
// every call into those libraries is made under an `ExitGuard`, and an exit handler that runs
// before theirs waits for the guards in progress and turns later ones away.

namespace kvactor::backends {

/// Call this once for each library, after initialising it, since exit handlers run in reverse
/// order. The handler waits up to half a second for the guards that exist.
void register_exit_handler();

/// Guards a few calls into such a library, which should not block. It takes no lock, and may be
/// nested.
class ExitGuard {
 public:
  ExitGuard() noexcept;
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
  ~ExitGuard();

  /// Whether the process is exiting. The library must then not be called, even to free something.
  [[nodiscard]] bool is_too_late() const { return is_too_late_; }

 private:
  bool is_too_late_;
};

}  // namespace kvactor::backends
