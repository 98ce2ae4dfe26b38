#pragma once

#include <span>
#include <vector>

#include "core/direct_read.hpp"
#include "core/disk/catalog.hpp"
#include "core/disk/space.hpp"
#include "core/inventory.hpp"

// For loads that read the disk themselves. Nothing is pinned for them: a record is never
// overwritten, so their read finds its bytes or fails its checksums.

namespace kvactor::core::disk {

/// The blocks among `items` that are on disk and have no part in the pool. Those that the disk will
/// drop soon are left out, since only a part that passes through the pool is written again.
Located locate(Inventory& inventory, Catalog& catalog, const Space& space, CacheId cache,
               std::span<const Item> items);

/// For each part `ok` if either tier still has it from that write, or else `voided`.
std::vector<Code> confirm(Inventory& inventory, Catalog& catalog, CacheId cache,
                          std::span<const Written> parts);

}  // namespace kvactor::core::disk
