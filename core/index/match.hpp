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

/// The items of the blocks that are `ok` in `codes`, which is the answer of `match`.
std::vector<Item> hits_in(std::span<const Item> items, std::size_t first_block,
                          std::span<const Code> codes);

/// Keeps the hits in the last run of `window` present blocks, and turns the others into misses.
/// Returns where the run ends, or 0 if there is none.
std::size_t keep_window(std::span<Code> codes, std::size_t window);

}  // namespace kvactor::core
