#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/pool/grant.hpp"

// Measuring, cutting and merging lists of items.

namespace kvactor::core {

using PartBytes = std::span<const std::uint64_t>;

/// How many leading items are whole blocks within this many bytes. At least one block.
std::size_t leading_items(std::span<const Item> items, PartBytes part_bytes,
                          std::uint64_t limit_bytes);
std::uint64_t bytes_of(std::span<const Item> items, PartBytes part_bytes);

/// Cuts the items into at most `count` runs of whole blocks, of about equal size and at least
/// `least_bytes` each.
std::vector<std::vector<Item>> shares_of(std::span<const Item> items, PartBytes part_bytes,
                                         std::size_t count, std::uint64_t least_bytes);

/// One grant for the items of several, in the order of their request.
Grant merged(std::span<const Grant> grants);

}  // namespace kvactor::core
