#include "backends/process/headroom.hpp"

#include <algorithm>
#include <cerrno>
#include <vector>

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/file/posix_file.hpp"
#include "core/devices/system_error.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends {
namespace {

/// glibc reserves this much address space for a thread's heap, up to eight times for each CPU.
constexpr std::size_t thread_heap_bytes = 64_MiB;
constexpr std::size_t heaps_per_cpu = 8;
/// For what the actors allocate as they start.
constexpr std::size_t spare_bytes = 32_MiB;

std::size_t thread_stack_bytes() {
  pthread_attr_t defaults;
  pthread_attr_init(&defaults);
  std::size_t size_bytes = 0;
  pthread_attr_getstacksize(&defaults, &size_bytes);
  pthread_attr_destroy(&defaults);
  return size_bytes;
}

Status check_can_map(std::size_t size_bytes, int protection, const char* what) {
  void* start =
      mmap(nullptr, size_bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    return core::refuse(Code::out_of_resources,
                        "the runtime's threads need {} MiB of {} besides the pool (memory.size)",
                        size_bytes / 1_MiB, what);
  }
  munmap(start, size_bytes);
  return {};
}

}  // namespace

Status check_free_descriptors(std::size_t count) {
  std::vector<Descriptor> taken;
  while (taken.size() < count) {
    if (taken.emplace_back([] { return eventfd(0, EFD_CLOEXEC); })) continue;
    return core::refuse_errno(errno, Code::out_of_resources,
                              "the runtime needs {} more descriptors, and got {} (ulimit -n)",
                              count, taken.size() - 1);
  }
  return {};
}

Status check_memory_for_threads(std::size_t count) {
  const std::size_t writable_bytes = count * thread_stack_bytes() + spare_bytes;
  const auto cpus = static_cast<std::size_t>(sysconf(_SC_NPROCESSORS_ONLN));
  // Aligning a heap takes the room of another for a moment.
  const std::size_t heaps = std::min(count, heaps_per_cpu * cpus) + 1;
  const Status status = check_can_map(writable_bytes + heaps * thread_heap_bytes, PROT_NONE,
                                      "address space (ulimit -v)");
  return status ? check_can_map(writable_bytes, PROT_READ | PROT_WRITE, "data (ulimit -d)")
                : status;
}

}  // namespace kvactor::backends
