#pragma once

#include <memory>

#include "core/devices/gpu.hpp"

namespace kvactor::cuda {

/// Makes no CUDA call. Null in a build without the toolkit. `pinning` is for `pool`, the node's own
/// memory, and `numa` is null on a host with one NUMA node.
std::shared_ptr<core::Gpus> make_gpus(std::shared_ptr<core::PoolMemory> pool,
                                      core::Pinning pinning = core::Pinning::ahead,
                                      std::shared_ptr<core::Numa> numa = nullptr);

}  // namespace kvactor::cuda
