#pragma once

#include <cstdlib>
#include <functional>

#include <unistd.h>

namespace kvactor::test {

inline const std::function<bool()>* last_act = nullptr;

/// Registered before `main`, so it runs when the destructor of a host's static object would.
inline const int last_act_registration = std::atexit([] {
  if (last_act != nullptr) _exit((*last_act)() ? 1 : 0);
});

/// For a child. It calls `exit`, and `act` after the exit handlers and static objects that came
/// since `main` began. The child's status is what `act` returns.
[[noreturn]] inline int exit_then(const std::function<bool()>& act) {
  last_act = &act;
  std::exit(2);
}

}  // namespace kvactor::test
