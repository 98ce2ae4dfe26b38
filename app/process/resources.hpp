#pragma once

// The memory and CPU time that this process uses.

#include <cstdint>
#include <optional>

namespace kvactor::app {

std::uint64_t resident_bytes();

/// Gives freed memory back to the system, resets the peak to the current size, and returns that.
std::uint64_t reset_peak_resident_bytes();
std::uint64_t peak_resident_bytes();

/// The memory that the machine, and the container if there is one, can still give.
std::optional<std::uint64_t> available_bytes();

/// The CPU time of all threads together.
double cpu_seconds();

/// Sleeps until the other threads have gone quiet, or a minute has passed. A runtime that has just
/// started is quiet once its pool is faulted in.
void wait_until_quiet();

}  // namespace kvactor::app
