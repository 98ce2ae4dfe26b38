#pragma once

#include <cstdint>
#include <memory>

#include "core/devices.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// A memfd of exactly this size, mapped, which other processes could map too. It is left out of
/// forked children and core dumps.
Result<std::shared_ptr<core::PoolMemory>> map_shared_memory(std::uint64_t size_bytes);

}  // namespace kvactor::backends
