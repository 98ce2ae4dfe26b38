#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/model/item.hpp"
#include "kvactor/options.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// Answers a query about a run of blocks, with `ok`, `miss` or `skipped` for each. A block is a hit
/// if `parts` is `ok` for all its items. One without items is skipped, which counts as present.
std::vector<Code> match(std::span<const Item> items, std::span<const Code> parts,
                        std::size_t first_block, std::size_t end_block, Query query);

/// Keeps the hits in the last run of `window` present blocks, and turns the others into misses.
/// Returns where the run ends, or 0 if there is none.
std::size_t keep_window(std::span<Code> codes, std::size_t window);

}  // namespace kvactor::core
