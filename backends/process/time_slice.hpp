#pragma once

namespace kvactor::backends {

/// Makes the calling thread run soon after it wakes, even if every core is busy. It is for a thread
/// that does little, but that a device waits for. The thread keeps its policy and its share of the
/// CPU. Linux before 6.12 ignores the request.
void shorten_time_slice();

}  // namespace kvactor::backends
