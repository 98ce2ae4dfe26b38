#pragma once

#include <chrono>
#include <cstdint>

namespace kvactor {

using Duration = std::chrono::nanoseconds;

/// A timeout or an expiry that never passes. (`seconds::max()` and its like overflow a `Duration`.)
inline constexpr Duration forever = Duration::max();

inline namespace literals {

constexpr std::uint64_t operator""_KiB(unsigned long long count) {
  return count << 10U;
}
constexpr std::uint64_t operator""_MiB(unsigned long long count) {
  return count << 20U;
}
constexpr std::uint64_t operator""_GiB(unsigned long long count) {
  return count << 30U;
}

}  // namespace literals
}  // namespace kvactor
