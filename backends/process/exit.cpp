#include "backends/process/exit.hpp"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include <pthread.h>

namespace kvactor::backends {
namespace {

constexpr std::chrono::milliseconds grace(500);

// The guard and the handler each write one of these and then read the other, so at least one of the
// two sees the other.
std::atomic<bool> is_exiting{false};
std::atomic<int> guards{0};

void wait_for_guards() {
  if (is_exiting.exchange(true)) return;
  const auto end = std::chrono::steady_clock::now() + grace;
  while (guards > 0 && std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void register_exit_handler() {
  // A forked child lacks the threads whose guards are counted.
  pthread_atfork(nullptr, nullptr, [] { guards = 0; });
  (void)std::atexit(wait_for_guards);
}

ExitGuard::ExitGuard() noexcept {
  ++guards;
  is_too_late_ = is_exiting;
}

ExitGuard::~ExitGuard() {
  --guards;
}

}  // namespace kvactor::backends
