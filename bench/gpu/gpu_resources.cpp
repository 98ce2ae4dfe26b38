#include "bench/gpu/gpu_resources.hpp"

#include <stdexcept>

#include <fmt/format.h>

namespace kvactor::bench {

void require_cuda(cudaError_t error, std::string_view what) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(fmt::format("{} failed: {}", what, cudaGetErrorString(error)));
}

void require_gpu() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return;
  // CUDA reports a driver that is not there as one that is too old.
  if (error == cudaErrorInsufficientDriver) {
    throw std::runtime_error(
        fmt::format("no GPU can be used: the NVIDIA driver is missing, or too old for CUDA {}",
                    CUDART_VERSION / 1000));
  }
  throw std::runtime_error(
      fmt::format("no GPU can be used: {}",
                  cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error)));
}

CudaBytes allocate_on_gpu(std::size_t size_bytes) {
  void* data = nullptr;
  require_cuda(cudaMalloc(&data, size_bytes),
               fmt::format("allocating {} bytes on the GPU", size_bytes));
  return {static_cast<std::byte*>(data), cudaFree};
}

CudaBytes allocate_pinned(std::size_t size_bytes) {
  void* data = nullptr;
  require_cuda(cudaMallocHost(&data, size_bytes),
               fmt::format("allocating {} bytes of pinned memory", size_bytes));
  return {static_cast<std::byte*>(data), cudaFreeHost};
}

CudaStream::CudaStream() {
  require_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
}

CudaStream::~CudaStream() {
  cudaStreamDestroy(stream_);
}

void CudaStream::copy(void* to, const void* from, std::size_t size_bytes,
                      cudaMemcpyKind kind) const {
  require_cuda(cudaMemcpyAsync(to, from, size_bytes, kind, stream_), "cudaMemcpyAsync");
}

void CudaStream::fill(void* gpu_memory, int byte, std::size_t size_bytes) const {
  require_cuda(cudaMemsetAsync(gpu_memory, byte, size_bytes, stream_), "cudaMemsetAsync");
}

void CudaStream::wait() const {
  require_cuda(cudaStreamSynchronize(stream_), "waiting for a stream");
}

}  // namespace kvactor::bench
