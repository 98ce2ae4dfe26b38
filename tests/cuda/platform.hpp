#pragma once

#include <atomic>
#include <memory>
#include <string>

#include <cuda_runtime_api.h>

// What differs between a real GPU and the stand-in. Each test program links one implementation.

namespace kvactor::test::platform {

void begin_case();
/// The rules of CUDA that the case broke and what it leaked, as far as that can be known.
std::string end_case();

/// Keeps the stream from going on until the flag is set.
void stall(cudaStream_t stream, std::shared_ptr<const std::atomic<bool>> released);

}  // namespace kvactor::test::platform
