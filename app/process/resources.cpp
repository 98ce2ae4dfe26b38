#include "app/process/resources.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>

#include <malloc.h>

#include "app/output/samples.hpp"
#include "kvactor/units.hpp"

namespace kvactor::app {
namespace {

// Reads a line such as "Rss:  1024 kB".
std::optional<std::uint64_t> field_bytes(const char* path, std::string_view name) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    std::uint64_t count = 0;
    if (word == name && file >> count) return count * 1_KiB;
  }
  return std::nullopt;
}

}  // namespace

std::uint64_t resident_bytes() {
  // smaps_rollup is exact. VmRSS is a cached count, but sandboxes and old kernels have it too.
  if (const auto bytes = field_bytes("/proc/self/smaps_rollup", "Rss:")) return *bytes;
  if (const auto bytes = field_bytes("/proc/self/status", "VmRSS:")) return *bytes;
  throw std::runtime_error("cannot read this process's resident memory from /proc");
}

std::uint64_t reset_peak_resident_bytes() {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
  return resident_bytes();
}

std::uint64_t peak_resident_bytes() {
  return std::max(field_bytes("/proc/self/status", "VmHWM:").value_or(0), resident_bytes());
}

std::optional<std::uint64_t> available_bytes() {
  auto bytes = field_bytes("/proc/meminfo", "MemAvailable:");
  std::ifstream container("/sys/fs/cgroup/memory.max");
  if (std::uint64_t limit = 0; container >> limit) bytes = std::min(limit, bytes.value_or(limit));
  return bytes;
}

double cpu_seconds() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

void wait_until_quiet() {
  constexpr std::chrono::duration<double> interval{0.1};
  constexpr double quiet_share = 0.01;
  constexpr double timeout_seconds = 60;
  for (const Stopwatch waited; waited.seconds() < timeout_seconds;) {
    const double before = cpu_seconds();
    std::this_thread::sleep_for(interval);
    if (cpu_seconds() - before < quiet_share * interval.count()) return;
  }
}

}  // namespace kvactor::app
