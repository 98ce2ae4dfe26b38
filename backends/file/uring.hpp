#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/disk/device.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// An io_uring with at most so many transfers in flight. Fails where the kernel or a container's
/// filter refuses it. If that begins only later, `on_broken` hears of it.
Result<std::shared_ptr<core::disk::Ring>> make_uring(std::uint64_t queue_size,
                                                     std::function<void(const Status&)> on_broken);

}  // namespace kvactor::backends
