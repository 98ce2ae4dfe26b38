#include "backends/process/time_slice.hpp"

#include <cstdint>

#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace kvactor::backends {
namespace {

/// The least that the kernel allows.
constexpr std::uint64_t short_slice_ns = 100'000;

/// The kernel's `sched_attr`, which glibc declares only from 2.41 on.
struct Scheduling {
  std::uint32_t size_bytes;
  std::uint32_t policy;
  std::uint64_t flags;
  std::int32_t nice;
  std::uint32_t priority;
  std::uint64_t slice_ns;
  std::uint64_t deadline_ns;
  std::uint64_t period_ns;
};

}  // namespace

void shorten_time_slice() {
  // A filter may end the process for these calls, as systemd's `~@resources` does.
  if (prctl(PR_GET_SECCOMP) > 0) return;
  Scheduling scheduling{};
  if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof scheduling, 0) != 0) return;
  if (scheduling.policy != SCHED_OTHER) return;
  scheduling.slice_ns = short_slice_ns;
  syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

}  // namespace kvactor::backends
