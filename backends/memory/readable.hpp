#pragma once

#include <span>

namespace kvactor::backends {

/// Returns the first of these addresses that the CPU cannot read, such as one in GPU memory.
/// Returns null if all are readable, or if the system will not say.
const void* first_unreadable(std::span<const void* const> addresses);

}  // namespace kvactor::backends
