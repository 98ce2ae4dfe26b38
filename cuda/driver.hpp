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

/// Whether CUDA has started, and whether it still works. Any thread may call it.
class Driver {
 public:
  /// Starts CUDA on the first call. Fails without a driver, once CUDA is lost, and during exit.
  Status start();
  [[nodiscard]] bool is_working() const { return started_ && lost_ == cudaSuccess; }
  /// Requires a start.
  [[nodiscard]] int gpu_count() const { return gpu_count_; }

  /// Whether the calling thread has made a GPU current. Requires a start.
  [[nodiscard]] bool has_context() const;

  /// `ok`, or `code` for an error. One that no context survives is remembered.
  Code note(cudaError_t error, Code code);
  /// The same, with a message that names `call`.
  Status check(cudaError_t error, Code code, std::string_view call);
  /// For a query: nothing while the work is under way. An error loses CUDA, whichever it is, since
  /// nothing can be known about queued work after it. An exiting process cannot ask, so there the
  /// work never counts as ended.
  std::optional<Code> progress(cudaError_t error);

  /// Where the allocation around a device address begins and ends, if the driver says.
  [[nodiscard]] std::optional<std::pair<std::uintptr_t, std::uintptr_t>> allocation_of(
      const void* address) const;

  /// The GPU that has a device address, if any. It needs no context.
  [[nodiscard]] std::optional<int> owner_of(const void* address) const;

  /// Every other CUDA call is made inside one of these. It makes a GPU current, and lets the thread
  /// call CUDA while another captures a graph. It leaves the thread as it found it, even with no
  /// GPU current, where `cudaSetDevice(0)` would start a GPU that nobody asked for. Once the
  /// process is exiting, when CUDA frees its own state, it makes no call and has an error.
  class Scope {
   public:
    Scope(Driver& driver, int gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    /// Why the GPU is not current. No other call may be made then.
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
