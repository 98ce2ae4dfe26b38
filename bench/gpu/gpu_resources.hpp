#pragma once

// Owners of memory and streams on the first GPU. Every CUDA error becomes an exception.

#include <cstddef>
#include <memory>
#include <string_view>

#include <cuda_runtime_api.h>

namespace kvactor::bench {

void require_cuda(cudaError_t error, std::string_view what);

/// Throws if no GPU can be used, and says whether the driver or the GPU is missing.
void require_gpu();

using CudaBytes = std::unique_ptr<std::byte, cudaError_t (*)(void*)>;

CudaBytes allocate_on_gpu(std::size_t size_bytes);
CudaBytes allocate_pinned(std::size_t size_bytes);

/// Non-blocking, so that it is ordered with no other stream.
class CudaStream {
 public:
  CudaStream();
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream();

  [[nodiscard]] cudaStream_t get() const noexcept { return stream_; }

  /// These two only queue the work.
  void copy(void* to, const void* from, std::size_t size_bytes, cudaMemcpyKind kind) const;
  void fill(void* gpu_memory, int byte, std::size_t size_bytes) const;

  void wait() const;

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace kvactor::bench
