#pragma once

#include <span>

namespace kvactor::backends {

/// The first of these addresses that the processor could not read, such as one in GPU memory; or
/// null, also where the system will not say.
const void* first_unreadable(std::span<const void* const> addresses);

}  // namespace kvactor::backends
