#include "cuda/pinned_pool.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/observe/log.hpp"

namespace kvactor::cuda {

PinnedPool::~PinnedPool() {
  if (pinned_bytes_ == 0) return;
  const Driver::Scope scope(*driver_, gpu_);
  if (scope.error() != cudaSuccess) return;
  for (std::size_t offset = 0; offset < pinned_bytes_; offset += piece_bytes) {
    cudaHostUnregister(&bytes_[offset]);
  }
}

bool PinnedPool::pin_next(const PinningGpu& gpu) {
  const std::lock_guard lock(pinning_mutex_);
  if (is_all_pinned() || is_refused_) return false;
  gpu_ = gpu.index;
  const std::size_t offset = pinned_bytes_;
  const std::size_t size_bytes = std::min(piece_bytes, bytes_.size() - offset);
  const bool is_own = owner_ == Owner::this_node;
  // Pinned pages cannot be moved, so this is the last chance.
  if (is_own && gpu.numa_node) gpu.numa->prefer(bytes_.subspan(offset, size_bytes), *gpu.numa_node);
  // The driver would fault small pages in, and pinned pages never become huge ones.
  memory_->fault_in_front(offset + size_bytes);

  const unsigned flags = cudaHostRegisterPortable | cudaHostRegisterMapped |
                         (memory_->is_writable() ? 0 : cudaHostRegisterReadOnly);
  const Driver::Scope scope(*driver_, gpu_);
  cudaError_t error = scope.error();
  if (error == cudaSuccess) error = cudaHostRegister(&bytes_[offset], size_bytes, flags);
  is_refused_ = driver_->note(error, Code::cuda_host_register_error) != Code::ok;
  if (!is_refused_) {
    pinned_bytes_ = offset + size_bytes;
  } else if (driver_->is_working()) {
    core::log(LogLevel::warning,
              fmt::format("only {} of the {} bytes of {} pool could be pinned ({}); GPU copies of "
                          "the rest go through a small buffer, which is slower",
                          offset, bytes_.size(), is_own ? "the" : "a neighbour's",
                          cudaGetErrorString(error)));
  }
  return !is_refused_;
}

}  // namespace kvactor::cuda
