#pragma once

#include <functional>

// A runtime cannot wait for its threads if one of them is destroying it, or if one is stuck. They
// are left over then, and the next start of a runtime in the process ends those that are idle.

namespace kvactor::detail {

/// `try_to_end` must not wait for a thread that is busy. It returns whether nothing is left.
void add_leftover(std::function<bool()> try_to_end);
void end_leftovers();

}  // namespace kvactor::detail
