#pragma once

#include <cstddef>
#include <cstring>
#include <span>

// Tests handle gigabytes, and are not optimised under a sanitizer. There, the standard algorithms
// make several calls for each byte, so these functions use the C library.

namespace kvactor::test {

inline void set_all(std::span<std::byte> bytes, std::byte value) {
  if (!bytes.empty()) std::memset(bytes.data(), std::to_integer<int>(value), bytes.size());
}

inline bool same_bytes(std::span<const std::byte> left, std::span<const std::byte> right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

inline bool all_are(std::span<const std::byte> bytes, std::byte value) {
  // The first byte has the value, and each of the others equals the one before it.
  return bytes.empty() ||
         (bytes.front() == value && same_bytes(bytes.first(bytes.size() - 1), bytes.subspan(1)));
}

}  // namespace kvactor::test
