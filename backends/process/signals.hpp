#pragma once

#include <csignal>

#include <pthread.h>

namespace kvactor::backends {

/// Blocks signals on this thread while it lives. Threads started meanwhile inherit that, and so
/// never take the host's signals, which the host may be waiting for on a thread of its choice.
/// Faults and profiling signals still reach the host's handlers.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPROF}) {
      sigdelset(&blocked, own);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Keeps the SIGPIPE of a system call on this thread from the host, on any thread.
class BrokenPipeSilenced {
 public:
  BrokenPipeSilenced() {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &pipe_, &before);
    was_blocked_ = sigismember(&before, SIGPIPE) == 1;
    sigset_t pending;
    was_pending_ = was_blocked_ && sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE) == 1;
  }
  BrokenPipeSilenced(const BrokenPipeSilenced&) = delete;
  BrokenPipeSilenced& operator=(const BrokenPipeSilenced&) = delete;
  ~BrokenPipeSilenced() {
    if (!was_blocked_) pthread_sigmask(SIG_UNBLOCK, &pipe_, nullptr);
  }

  /// Call this after a system call that may have raised the signal. One that was already pending is
  /// the host's, and stays.
  void discard() const {
    const timespec at_once{};
    if (!was_pending_) sigtimedwait(&pipe_, nullptr, &at_once);
  }

 private:
  sigset_t pipe_{};
  bool was_blocked_ = false;
  bool was_pending_ = false;
};

}  // namespace kvactor::backends
