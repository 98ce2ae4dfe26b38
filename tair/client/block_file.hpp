#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kvactor/result.hpp"

namespace kvactor::tair {

/// A block in a file of Tair's: raw bytes at an offset, with no header and no checksum. Its calls
/// may block for long.
struct BlockFile {
  struct Range {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  std::string path;
  std::uint64_t offset = 0;
  std::uint64_t block_bytes = 0;
  /// How much of the block the caller's iovs span, and what of that they copy, ascending.
  std::uint64_t spanned_bytes = 0;
  std::vector<Range> ranges{};

  /// The file must reach as far as the iovs do.
  Status read(std::byte* block) const;
  /// Makes the file and its folders, gives it room for the whole block, and syncs it. The bytes
  /// outside the ranges stay as they are.
  Status write(const std::byte* block) const;
};

}  // namespace kvactor::tair
