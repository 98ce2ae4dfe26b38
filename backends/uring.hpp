#pragma once

#include <cstdint>
#include <memory>

#include "core/disk/device.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// An io_uring with at most so many transfers in flight. Fails where the kernel or a container's
/// filter refuses it.
Result<std::shared_ptr<core::disk::Ring>> make_uring(std::uint64_t queue_size);

}  // namespace kvactor::backends
