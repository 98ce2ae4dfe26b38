#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "actors/transfer/providers.hpp"

namespace kvactor::tair {

/// Makes staging the source of a load or the sink of a save. It holds the call's blocks end to end,
/// whatever their keys. Requires a cache of one part.
actors::MakeProvider staging_provider(std::shared_ptr<std::byte> staging,
                                      std::uint64_t block_bytes);

}  // namespace kvactor::tair
