#pragma once

#include <span>
#include <vector>

#include "core/devices/direct_read.hpp"
#include "core/disk/disks.hpp"
#include "core/pool/inventory.hpp"

// These serve loads that read the disk themselves, through GDS. Nothing is pinned for them, so a
// record may be dropped and overwritten during the read. `confirm` finds that out afterwards.

namespace kvactor::core::disk {

/// The blocks among `items` that are on disk and have no part in the pool. Those that are being
/// read into it are left out.
Located locate(Inventory& inventory, const Disks& disks, CacheId cache,
               std::span<const Item> items);

/// For each part `ok` if its record is still its newest, `miss` if either tier has that
/// write elsewhere, so that it can be loaded again, or else `voided`.
std::vector<Code> confirm(Inventory& inventory, const Disks& disks, CacheId cache,
                          std::span<const PartRead> parts);

}  // namespace kvactor::core::disk
