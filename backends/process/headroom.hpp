#pragma once

#include <cstddef>

#include "kvactor/result.hpp"

// The libraries under the runtime end the process when they lack a descriptor, or memory for a new
// thread. So starting a runtime first acquires what they will need, and releases it again. Both
// checks fail with `out_of_resources`, and name the limit to raise.

namespace kvactor::backends {

/// Whether the process can open this many more descriptors.
Status check_free_descriptors(std::size_t count);

/// Whether the process can map the stacks and heaps of this many more threads.
Status check_memory_for_threads(std::size_t count);

}  // namespace kvactor::backends
