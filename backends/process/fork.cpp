#include "backends/process/fork.hpp"

#include <atomic>
#include <vector>

#include <pthread.h>
#include <unistd.h>

namespace kvactor::backends {
namespace {

/// A waiting `fork` goes before new holds, or a steady stream of them would keep it out for ever.
constexpr pthread_rwlock_t without_holds = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

struct Process {
  pthread_rwlock_t holds = without_holds;
  std::atomic<std::uint64_t> forks{0};
  std::mutex mutex;
  std::vector<int> descriptors;
};

Process& process();

void prepare_fork() {
  pthread_rwlock_wrlock(&process().holds);
  process().mutex.lock();
}

void resume_parent() {
  process().mutex.unlock();
  pthread_rwlock_unlock(&process().holds);
}

void enter_child() {
  Process& child = process();
  child.forks.fetch_add(1, std::memory_order_relaxed);
  for (const int descriptor : child.descriptors) ::close(descriptor);
  child.descriptors.clear();
  child.mutex.unlock();
  // The lock knows its owner by a thread id, which has changed.
  child.holds = without_holds;
}

/// Never destroyed: a runtime may outlive the host's static objects.
Process& process() {
  static Process* const instance = [] {
    pthread_atfork(prepare_fork, resume_parent, enter_child);
    return new Process;
  }();
  return *instance;
}

}  // namespace

ForkDetector::ForkDetector() : forks_(process().forks.load(std::memory_order_relaxed)) {}

bool ForkDetector::is_inherited() const noexcept {
  return forks_ != process().forks.load(std::memory_order_relaxed);
}

ForkHold::ForkHold() {
  pthread_rwlock_rdlock(&process().holds);
}

ForkHold::~ForkHold() {
  pthread_rwlock_unlock(&process().holds);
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
