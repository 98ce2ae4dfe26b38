#pragma once

#include <algorithm>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

// This process and its children, as the system sees them.

namespace kvactor::test {

/// Each open descriptor's entry in /proc, and its target's name.
inline std::set<std::pair<std::string, std::string>> open_descriptors() {
  namespace fs = std::filesystem;
  std::set<std::pair<std::string, std::string>> all;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    const std::string target = fs::read_symlink(entry, gone);
    const bool is_this_listing = target.starts_with("/proc/") && target.ends_with("/fd");
    if (!is_this_listing) all.emplace(entry.path(), target);
  }
  return all;
}

/// CTest's log is among these, and its name has the checkout's path in it.
inline const auto inherited_descriptors = open_descriptors();

/// How many descriptors that this program opened have this in their target's name.
inline std::size_t descriptors_of(std::string_view kind) {
  return static_cast<std::size_t>(std::ranges::count_if(open_descriptors(), [&](const auto& open) {
    return open.second.find(kind) != std::string::npos && !inherited_descriptors.contains(open);
  }));
}

/// For a child. Closes all but the standard streams, and leaves room for `count` more descriptors.
inline void allow_descriptors(rlim_t count) {
  close_range(STDERR_FILENO + 1, UINT_MAX, 0);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = STDERR_FILENO + 1 + count;
  setrlimit(RLIMIT_NOFILE, &limit);
}

inline pid_t start_child(const std::function<int()>& body) {
  (void)std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) _exit(body());
  return child;
}

/// Its exit status, or -1 if a signal ended it.
inline int wait_for_child(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

inline int in_child(const std::function<int()>& body) {
  return wait_for_child(start_child(body));
}

}  // namespace kvactor::test
