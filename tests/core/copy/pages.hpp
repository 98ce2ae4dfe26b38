#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/pool/geometry.hpp"

namespace kvactor::test {

/// Memory for a pool. It is on the heap, where AddressSanitizer guards both its ends.
class Pages {
 public:
  explicit Pages(std::size_t size_bytes) : pages_(size_bytes / core::page_bytes) {}

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(pages_)); }

 private:
  struct alignas(core::page_bytes) Page {
    std::array<std::uint64_t, core::page_bytes / sizeof(std::uint64_t)> words;
  };
  std::vector<Page> pages_;
};

/// Fills a slot with one word.
inline void stamp(std::byte* slot, std::size_t size_bytes, std::uint64_t word) {
  std::fill_n(reinterpret_cast<std::uint64_t*>(slot), size_bytes / sizeof(word), word);
}

inline bool has_stamp(const std::byte* slot, std::size_t size_bytes, std::uint64_t word) {
  const std::span words(reinterpret_cast<const std::uint64_t*>(slot), size_bytes / sizeof(word));
  return std::ranges::all_of(words, [word](std::uint64_t each) { return each == word; });
}

}  // namespace kvactor::test
