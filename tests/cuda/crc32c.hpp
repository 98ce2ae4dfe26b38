#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace kvactor::test {

/// By the definition, a bit at a time.
inline std::uint32_t plain_crc32c(std::span<const std::byte> bytes) {
  std::uint32_t crc = 0xFFFFFFFF;
  for (const std::byte byte : bytes) {
    crc ^= std::to_integer<std::uint32_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ (0x82F63B78 & (0 - (crc & 1U)));
  }
  return ~crc;
}

}  // namespace kvactor::test
