#pragma once

#include <memory>

#include "core/devices/gpu.hpp"

namespace kvactor::cuda {

/// Makes no CUDA call. Null in a build without the toolkit.
std::shared_ptr<core::Gpus> make_gpus(std::shared_ptr<core::PoolMemory> pool);

}  // namespace kvactor::cuda
