#pragma once

#include <cstddef>

namespace kvactor::bench {

/// Fills a directory alone with one-part blocks, and returns the most resident bytes per block that
/// it took at any size from `least_blocks` to `most_blocks`.
double worst_directory_bytes_per_block(std::size_t least_blocks, std::size_t most_blocks);

}  // namespace kvactor::bench
