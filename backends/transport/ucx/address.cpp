#include "backends/transport/ucx/address.hpp"

#include <charconv>
#include <cstdint>

#include <fmt/core.h>

namespace kvactor::backends::ucx {

std::string encode_address(std::string_view bytes) {
  std::string text;
  std::uint32_t fnv1a = 2166136261;
  for (const char byte : bytes) {
    const auto value = static_cast<std::uint8_t>(byte);
    text += fmt::format("{:02x}", value);
    fnv1a = (fnv1a ^ value) * 16777619;
  }
  return text + fmt::format("-{:08x}", fnv1a);
}

std::optional<std::string> decode_address(std::string_view text) {
  std::string bytes;
  for (auto digits = text.substr(0, text.find('-')); digits.size() >= 2; digits.remove_prefix(2)) {
    std::uint8_t value = 0;
    std::from_chars(digits.data(), digits.data() + 2, value, 16);
    bytes.push_back(static_cast<char>(value));
  }
  if (bytes.empty() || encode_address(bytes) != text) return std::nullopt;
  return bytes;
}

}  // namespace kvactor::backends::ucx
