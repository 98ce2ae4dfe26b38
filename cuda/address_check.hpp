#pragma once

#include <memory>

#include "core/devices/gpu.hpp"
#include "cuda/driver.hpp"

namespace kvactor::cuda {

/// `gpu` may be any GPU that is in use. The check must be destroyed on the thread that made it.
std::unique_ptr<core::AddressCheck> make_address_check(Driver& driver, int gpu);

}  // namespace kvactor::cuda
