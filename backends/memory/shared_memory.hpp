#pragma once

#include <cstdint>
#include <memory>

#include "core/devices/host.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// Makes and maps a memfd of exactly this size, which other processes can map too. It is left out
/// of forked children and core dumps.
Result<std::shared_ptr<core::PoolMemory>> map_shared_memory(std::uint64_t size_bytes);

/// Maps another process's pool from its memfd, read-only. The descriptor may be closed afterwards.
Result<std::shared_ptr<core::PoolMemory>> map_borrowed_memory(int descriptor);

}  // namespace kvactor::backends
