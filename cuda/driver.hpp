#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "backends/process/exit.hpp"
#include "kvactor/result.hpp"

namespace kvactor::cuda {

/// Starts CUDA, and tracks whether it still works. A node's GPU objects share one. Thread-safe.
class Driver {
 public:
  /// Starts CUDA on the first call. Fails without a driver, after a fatal error, and during exit.
  Status start();
  [[nodiscard]] bool is_working() const { return started_ && lost_ == cudaSuccess; }
  /// Requires that `start` has succeeded.
  [[nodiscard]] int gpu_count() const { return gpu_count_; }

  /// Whether the calling thread has made a GPU current. Requires that `start` has succeeded.
  [[nodiscard]] bool has_context() const;

  /// Returns `ok` for success, and `code` for an error. A fatal error, which no context survives,
  /// is remembered.
  Code note(cudaError_t error, Code code);
  /// Like `note`, but with a message that names `call`.
  Status check(cudaError_t error, Code code, std::string_view call);
  /// Interprets the result of a stream or event query: `nullopt` while the work is under way. Any
  /// error counts as fatal, since nothing can be known about queued work after it. An exiting
  /// process cannot query, so there the work never counts as ended.
  std::optional<Code> progress(cudaError_t error);

  /// Where the allocation around a device address begins and ends, if the driver says.
  [[nodiscard]] std::optional<std::pair<std::uintptr_t, std::uintptr_t>> allocation_of(
      const void* address) const;

  /// The GPU that has a device address, if any. It needs no context.
  [[nodiscard]] std::optional<int> owner_of(const void* address) const;

  /// Makes a GPU current for its lifetime. Every other CUDA call must be inside a scope, which also
  /// lets this thread call CUDA while another captures a graph. The destructor restores the
  /// thread's context, even if it had none: `cudaSetDevice(0)` would start a GPU that nobody asked
  /// for. Once the process is exiting and CUDA frees its own state, a scope makes no call, and
  /// reports an error.
  class Scope {
   public:
    Scope(Driver& driver, int gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    /// Why the GPU could not be made current. After an error, no CUDA call may be made.
    [[nodiscard]] cudaError_t error() const { return error_; }

   private:
    backends::ExitGuard exit_guard_;
    Driver& driver_;
    CUcontext before_ = nullptr;
    cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
    cudaError_t error_ = cudaErrorCudartUnloading;
  };

 private:
  cudaError_t connect();
  void lose(cudaError_t error);

  std::once_flag once_;
  cudaError_t start_error_ = cudaSuccess;
  std::atomic<bool> started_{false};
  std::atomic<cudaError_t> lost_{cudaSuccess};
  int gpu_count_ = 0;

  // The runtime API has none of these. They are looked up, so that nothing links the driver.
  CUresult (*get_context_)(CUcontext*) = nullptr;
  CUresult (*set_context_)(CUcontext) = nullptr;
  CUresult (*get_pointer_attribute_)(void*, CUpointer_attribute, CUdeviceptr) = nullptr;
  CUresult (*get_address_range_)(CUdeviceptr*, std::size_t*, CUdeviceptr) = nullptr;
};

}  // namespace kvactor::cuda
