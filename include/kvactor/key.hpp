#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace kvactor {

/// Names a block within one cache. A key must stand for the block's tokens and everything before
/// them. Bring your own (any 128 bits will do), or derive them with `Cache::keys`.
struct Key {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  friend constexpr std::strong_ordering operator<=>(const Key&, const Key&) = default;
};

}  // namespace kvactor

template <>
struct std::hash<kvactor::Key> {
  std::size_t operator()(const kvactor::Key& key) const noexcept {
    return (key.high * 0x9e3779b97f4a7c15U) ^ key.low;
  }
};
