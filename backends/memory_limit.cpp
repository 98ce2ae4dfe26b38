#include "backends/memory_limit.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include <unistd.h>

namespace kvactor::backends {
namespace {

constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

/// The lowest limit from a group up to the root of its hierarchy.
std::uint64_t group_limit(const std::filesystem::path& mount, std::filesystem::path group,
                          const char* file) {
  std::uint64_t lowest = unlimited;
  for (;; group = group.parent_path()) {
    if (std::uint64_t limit = 0; std::ifstream(mount / group / file) >> limit) {
      lowest = std::min(lowest, limit);
    }
    if (group.empty()) return lowest;
  }
}

}  // namespace

std::uint64_t memory_limit_bytes(const std::filesystem::path& root) {
  auto limit = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) *
               static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  const std::filesystem::path mount = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::size_t path = line.find(":/");
    if (path == std::string::npos) continue;
    const auto group = std::filesystem::path(line.substr(path + 1)).relative_path();
    if (line.starts_with("0::")) {
      limit = std::min(limit, group_limit(mount, group, "memory.max"));
    } else if (line.find(":memory:") != std::string::npos) {
      limit = std::min(limit, group_limit(mount / "memory", group, "memory.limit_in_bytes"));
    }
  }
  return limit;
}

}  // namespace kvactor::backends
