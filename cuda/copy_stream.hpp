#pragma once

#include <memory>

#include "core/devices/gpu.hpp"
#include "cuda/driver.hpp"
#include "cuda/host_pools.hpp"

namespace kvactor::cuda {

/// The stream makes no CUDA call until `prepare`.
std::unique_ptr<core::GpuStream> make_copy_stream(std::shared_ptr<Driver> driver,
                                                  std::shared_ptr<HostPools> pools, int gpu,
                                                  core::Direction direction);

}  // namespace kvactor::cuda
