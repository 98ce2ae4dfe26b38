#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace kvactor::test {

/// For what another thread or process does and nothing announces. False only after a minute.
[[nodiscard]] inline bool eventually(const std::function<bool()>& condition) {
  using namespace std::chrono;
  for (const auto end = steady_clock::now() + 60s; !condition();) {
    if (steady_clock::now() > end) return false;
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

}  // namespace kvactor::test
