#include "backends/process/fork.hpp"

#include <atomic>
#include <vector>

#include <pthread.h>
#include <unistd.h>

namespace kvactor::backends {
namespace {

struct Process {
  std::atomic<std::uint64_t> forks{0};
  std::mutex mutex;
  std::vector<int> descriptors;
};

Process& process();

void enter_child() {
  Process& child = process();
  child.forks.fetch_add(1, std::memory_order_relaxed);
  for (const int descriptor : child.descriptors) ::close(descriptor);
  child.descriptors.clear();
  child.mutex.unlock();
}

/// Never destroyed: a runtime may outlive the host's static objects.
Process& process() {
  static Process* const instance = [] {
    pthread_atfork([] { process().mutex.lock(); }, [] { process().mutex.unlock(); }, enter_child);
    return new Process;
  }();
  return *instance;
}

}  // namespace

ForkDetector::ForkDetector() : forks_(process().forks.load(std::memory_order_relaxed)) {}

bool ForkDetector::is_inherited() const noexcept {
  return forks_ != process().forks.load(std::memory_order_relaxed);
}

ForkGuard::ForkGuard() : lock_(process().mutex) {}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the guard proves the lock
void ForkGuard::close_in_children(int descriptor) {
  process().descriptors.push_back(descriptor);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the guard proves the lock
void ForkGuard::forget(int descriptor) {
  std::erase(process().descriptors, descriptor);
}

void ForkGuard::close(int descriptor) {
  forget(descriptor);
  ::close(descriptor);
}

}  // namespace kvactor::backends
