#pragma once

#include <cstdio>
#include <cstdlib>

namespace kvactor::core {

[[noreturn]] inline void broken_invariant(const char* condition, const char* file, int line) {
  (void)std::fprintf(stderr, "kvactor: %s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

}  // namespace kvactor::core

/// Checked in release builds too: going on with a broken invariant could return a wrong byte.
#define KVACTOR_ASSERT(condition) \
  ((condition) ? void() : ::kvactor::core::broken_invariant(#condition, __FILE__, __LINE__))
