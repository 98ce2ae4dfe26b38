#pragma once

// What the copy benchmarks move: a long prefix of four real models.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/devices/host.hpp"
#include "kvactor/units.hpp"

namespace kvactor::bench {

inline constexpr std::size_t prefix_tokens = 8192;

/// One rank's share of a block, in bf16. Each layer is a segment.
struct Shape {
  std::string_view model;
  std::uint32_t layers;
  std::size_t layer_bytes;
  std::size_t block_tokens;

  [[nodiscard]] constexpr std::size_t block_bytes() const { return layers * layer_bytes; }
  [[nodiscard]] constexpr std::size_t prefix_blocks() const { return prefix_tokens / block_tokens; }
  friend constexpr bool operator==(const Shape&, const Shape&) = default;
};

/// Segments this large are copied to a GPU by DMA.
inline constexpr Shape large_segments{"llama-3-8b", 32, 64_KiB, 16};
/// The smallest segments and the most, which is the worst case. A GPU moves them with a kernel.
inline constexpr Shape small_segments{"llama-3-70b-tp8", 80, 8_KiB, 16};

inline constexpr std::array shapes{
    large_segments,
    Shape{"qwen2.5-7b", 28, 32_KiB, 16},
    small_segments,
    Shape{"deepseek-v3", 61, 72_KiB, 64},
};

using core::Direction;

}  // namespace kvactor::bench
