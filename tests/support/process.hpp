#pragma once

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <string_view>

#include <sys/wait.h>
#include <unistd.h>

// This process and its children, as the system sees them.

namespace kvactor::test {

/// How many open descriptors have this in their target's name.
inline std::size_t descriptors_of(std::string_view kind) {
  namespace fs = std::filesystem;
  return static_cast<std::size_t>(
      std::ranges::count_if(fs::directory_iterator("/proc/self/fd"), [&](const auto& entry) {
        std::error_code gone;
        return fs::read_symlink(entry, gone).string().find(kind) != std::string::npos;
      }));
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
