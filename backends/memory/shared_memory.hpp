#pragma once

#include <cstdint>
#include <memory>

#include "core/devices/host.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// Makes and maps a memfd of exactly this size, which other processes can map too. It is left out
/// of forked children and core dumps. So is its index, which is a second memfd if it has a size.
Result<std::shared_ptr<core::PoolMemory>> map_shared_memory(std::uint64_t size_bytes,
                                                            std::uint64_t index_bytes = 0);

/// Maps another process's pool from its memfd, and its index read-only. The descriptors may be
/// closed afterwards.
Result<std::shared_ptr<core::PoolMemory>> map_borrowed_memory(int pool, int index,
                                                              bool is_writable);

}  // namespace kvactor::backends
