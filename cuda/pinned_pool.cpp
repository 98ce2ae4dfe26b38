#include "cuda/pinned_pool.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/log.hpp"

namespace kvactor::cuda {

PinnedPool::~PinnedPool() {
  if (pinned_bytes_ == 0) return;
  const Driver::Scope scope(*driver_, gpu_);
  if (scope.error() != cudaSuccess) return;
  for (std::size_t offset = 0; offset < pinned_bytes_; offset += piece_bytes) {
    cudaHostUnregister(&bytes_[offset]);
  }
}

bool PinnedPool::pin_next(int gpu) {
  if (is_all_pinned()) return false;
  gpu_ = gpu;
  const std::size_t offset = pinned_bytes_;
  const std::size_t size_bytes = std::min(piece_bytes, bytes_.size() - offset);
  const Driver::Scope scope(*driver_, gpu);
  cudaError_t error = scope.error();
  if (error == cudaSuccess) {
    error = cudaHostRegister(&bytes_[offset], size_bytes,
                             cudaHostRegisterPortable | cudaHostRegisterMapped);
  }
  if (driver_->note(error, Code::cuda_host_register_error) != Code::ok) {
    core::log(LogLevel::warning,
              fmt::format("only {} of the pool's {} bytes could be pinned ({}); GPU copies of the "
                          "rest go through a small buffer, which is slower",
                          offset, bytes_.size(), cudaGetErrorString(error)));
    return false;
  }
  pinned_bytes_ = offset + size_bytes;
  return !is_all_pinned();
}

}  // namespace kvactor::cuda
