#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/directory.hpp"
#include "kvactor/options.hpp"

namespace kvactor::core {

struct Matched {
  /// `ok`, `miss` or `skipped` for each block.
  std::vector<Code> codes;
  /// The items of the `ok` blocks.
  std::vector<Item> hits;
};

/// Answers a query about a run of blocks. A block is a hit if all its items are stored, and one
/// without items is skipped, which counts as present.
Matched match(Directory& directory, std::vector<Item> items, std::size_t first_block,
              std::size_t end_block, Query query);

/// Keeps the hits in the last run of `window` present blocks, and turns the others into misses.
/// Returns where the run ends, or 0 if there is none.
std::size_t keep_window(std::span<Code> codes, std::size_t window);

}  // namespace kvactor::core
