#include "backends/process/exit.hpp"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include <pthread.h>

namespace kvactor::backends {
namespace {

constexpr std::chrono::milliseconds grace(500);

// Each side writes one and then reads the other, so either the step or the handler gives way.
std::atomic<bool> is_exiting{false};
std::atomic<int> steps{0};

void close_gate() {
  if (is_exiting.exchange(true)) return;
  const auto end = std::chrono::steady_clock::now() + grace;
  while (steps > 0 && std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void close_gate_at_exit() {
  // A child lacks the threads whose steps are counted.
  pthread_atfork(nullptr, nullptr, [] { steps = 0; });
  (void)std::atexit(close_gate);
}

ExitGuard::ExitGuard() noexcept {
  ++steps;
  is_too_late_ = is_exiting;
}

ExitGuard::~ExitGuard() {
  --steps;
}

}  // namespace kvactor::backends
