#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/assert.hpp"
#include "tests/cuda/platform.hpp"

namespace kvactor::test::platform {

void begin_case() {
  int gpus = 0;
  const cudaError_t error = cudaGetDeviceCount(&gpus);
  if (error == cudaSuccess && gpus != 0) return;
  (void)std::fprintf(stderr, "skipped: there is no GPU (%s)\n", cudaGetErrorString(error));
  constexpr int skipped = 77;
  std::_Exit(skipped);
}

std::string end_case() {
  const cudaError_t error = cudaDeviceSynchronize();
  return error == cudaSuccess ? "" : cudaGetErrorString(error);
}

void stall(cudaStream_t stream, std::shared_ptr<const std::atomic<bool>> released) {
  using Flag = decltype(released);
  const cudaHostFn_t wait = [](void* argument) {
    const std::unique_ptr<Flag> flag(static_cast<Flag*>(argument));
    // A call that waits for the whole GPU then fails its test instead of hanging it.
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (!**flag && std::chrono::steady_clock::now() < limit) std::this_thread::yield();
  };
  const cudaError_t error = cudaLaunchHostFunc(stream, wait, new Flag(std::move(released)));
  KVACTOR_ASSERT(error == cudaSuccess);
}

}  // namespace kvactor::test::platform
