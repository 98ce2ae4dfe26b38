#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/disk/io/device.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// Makes an io_uring with at most `queue_size` requests in flight. Fails if the kernel or a
/// container's seccomp filter refuses it. If the refusals begin only later, `on_broken` is called.
Result<std::shared_ptr<core::disk::Ring>> make_uring(std::uint64_t queue_size,
                                                     std::function<void(const Status&)> on_broken);

}  // namespace kvactor::backends
