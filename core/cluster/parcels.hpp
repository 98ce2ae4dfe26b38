#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/cluster/devices.hpp"
#include "core/pool/grant.hpp"

// The bytes of a grant, as they move between two pools whose slots are cut differently.

namespace kvactor::core::cluster {

using PartBytes = std::span<const std::uint64_t>;

/// Cuts `count` items from `first` on into parcels. The cuts depend only on the parts' sizes, so a
/// sender and a receiver agree on them.
std::vector<Fabric::Memory> parcels_of(const Grant& grant, std::size_t first, std::size_t count,
                                       PartBytes part_bytes);

/// CRC32C. It covers the ticket, so that a parcel in the wrong place is damaged too.
std::uint32_t checksum_of(const Fabric::Memory& parcel, Fabric::Ticket ticket);

/// How many leading items are whole blocks within this many bytes. At least one block.
std::size_t leading_items(std::span<const Item> items, PartBytes part_bytes,
                          std::uint64_t limit_bytes);
std::uint64_t bytes_of(std::span<const Item> items, PartBytes part_bytes);

/// One grant for the items of several, in the order of their request.
Grant merged(std::span<const Grant> grants);

}  // namespace kvactor::core::cluster
