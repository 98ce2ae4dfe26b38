#include "backends/memory/memory_limit.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/model/refusal.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::backends {
namespace {

/// A limit that this process shares with others, and the file that states it.
struct MemoryLimit {
  std::uint64_t size_bytes = 0;
  std::filesystem::path file;
};

/// Adds the limits of a control group and of its ancestors, where they are below `limits[0]`.
void add_group_limits(const std::filesystem::path& mount, std::filesystem::path group,
                      const char* name, std::vector<MemoryLimit>& limits) {
  for (;; group = group.parent_path()) {
    MemoryLimit limit{0, mount / group / name};
    if (std::ifstream(limit.file) >> limit.size_bytes && limit.size_bytes < limits[0].size_bytes) {
      limits.push_back(std::move(limit));
    }
    if (group.empty()) return;
  }
}

/// The machine's memory and the limits of the process's control groups, lowest first.
std::vector<MemoryLimit> memory_limits(const std::filesystem::path& root) {
  const auto machine_bytes = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) *
                             static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  std::vector<MemoryLimit> limits{{machine_bytes, root / "proc/meminfo"}};
  const std::filesystem::path mount = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::size_t path = line.find(":/");
    if (path == std::string::npos) continue;
    const auto group = std::filesystem::path(line.substr(path + 1)).relative_path();
    if (line.starts_with("0::")) {
      add_group_limits(mount, group, "memory.max", limits);
    } else if (line.find(":memory:") != std::string::npos) {
      add_group_limits(mount / "memory", group, "memory.limit_in_bytes", limits);
    }
  }
  std::ranges::sort(limits, {}, &MemoryLimit::size_bytes);
  return limits;
}

/// What other pools hold of one limit.
struct OtherPools {
  std::uint64_t count = 0;
  std::uint64_t size_bytes = 0;
  /// No lock reaches past this offset.
  off_t end = 0;
};

struct flock range_of(short type, off_t start, off_t length) {
  struct flock range {};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = start;
  range.l_len = length;
  return range;
}

/// `F_OFD_GETLK` reports any one lock in a range, so the ranges on both sides of it are searched
/// next.
OtherPools find_other_pools(const Descriptor& file) {
  OtherPools found;
  std::vector<std::pair<off_t, off_t>> unsearched{{0, std::numeric_limits<off_t>::max()}};
  while (!unsearched.empty()) {
    const auto [start, end] = unsearched.back();
    unsearched.pop_back();
    struct flock held = range_of(F_WRLCK, start, end - start);
    if (start >= end || fcntl(file.get(), F_OFD_GETLK, &held) != 0) continue;
    // A lock without a length covers the whole file, and is not a pool's.
    if (held.l_type == F_UNLCK || held.l_len == 0) continue;
    ++found.count;
    found.size_bytes += static_cast<std::uint64_t>(held.l_len) * core::page_bytes;
    found.end = std::max(found.end, held.l_start + held.l_len);
    unsearched.emplace_back(start, held.l_start);
    unsearched.emplace_back(held.l_start + held.l_len, end);
  }
  return found;
}

Status past_limit(std::uint64_t size_bytes, const MemoryLimit& limit, const OtherPools& others) {
  if (others.count == 0) {
    return core::refuse(Code::out_of_resources,
                        "memory.size is {} bytes, but this process can have only {} in all",
                        size_bytes, limit.size_bytes);
  }
  return core::refuse(Code::out_of_resources,
                      "memory.size is {} bytes, but {} other pools already take {} of the {} that "
                      "their processes and this one can have together ({}): each rank of an engine "
                      "has a pool of that size",
                      size_bytes, others.count, others.size_bytes, limit.size_bytes,
                      limit.file.string());
}

}  // namespace

std::uint64_t memory_limit_bytes(const std::filesystem::path& root) {
  return memory_limits(root).front().size_bytes;
}

Result<MemoryClaim> MemoryClaim::make(std::uint64_t size_bytes, const std::filesystem::path& root) {
  MemoryClaim claim;
  for (const MemoryLimit& limit : memory_limits(root)) {
    Descriptor file([&] { return open(limit.file.c_str(), O_RDONLY | O_CLOEXEC); });
    // Ranks start at the same moment, so they take turns. A frozen one only delays the others.
    lock(file);
    const OtherPools others = find_other_pools(file);
    if (size_bytes >= limit.size_bytes - std::min(limit.size_bytes, others.size_bytes)) {
      return past_limit(size_bytes, limit, others);
    }
    const auto pages = static_cast<off_t>(core::divide_up(size_bytes, core::page_bytes));
    const struct flock own = range_of(F_RDLCK, others.end, pages);
    fcntl(file.get(), F_OFD_SETLK, &own);
    flock(file.get(), LOCK_UN);
    claim.locked_files_.push_back(std::move(file));
  }
  return claim;
}

}  // namespace kvactor::backends
