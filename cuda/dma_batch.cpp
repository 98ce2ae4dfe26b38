#include "cuda/dma_batch.hpp"

namespace kvactor::cuda {
namespace {

cudaError_t copy_batch([[maybe_unused]] void** targets, [[maybe_unused]] const void** sources,
                       [[maybe_unused]] std::size_t* sizes, [[maybe_unused]] std::size_t count,
                       [[maybe_unused]] cudaStream_t stream) {
#if CUDART_VERSION >= 12080
  cudaMemcpyAttributes attributes{};
  // The other orders may read the source before the stream gets there.
  attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  attributes.flags = cudaMemcpyFlagPreferOverlapWithCompute;
  std::size_t first = 0;
#endif
#if CUDART_VERSION >= 13000
  return cudaMemcpyBatchAsync(targets, sources, sizes, count, &attributes, &first, 1, stream);
#elif CUDART_VERSION >= 12080
  std::size_t failed = 0;
  return cudaMemcpyBatchAsync(targets, const_cast<void**>(sources), sizes, count, &attributes,
                              &first, 1, &failed, stream);
#else
  return cudaErrorNotSupported;
#endif
}

}  // namespace

void DmaBatch::clear() {
  targets_.clear();
  sources_.clear();
  sizes_.clear();
}

void DmaBatch::add(const core::Run& run) {
  targets_.push_back(run.to);
  sources_.push_back(run.from);
  sizes_.push_back(run.size_bytes);
}

cudaError_t DmaBatch::submit(cudaStream_t stream) {
  if (has_batch_call_ && sizes_.size() > 1) {
    const cudaError_t error =
        copy_batch(targets_.data(), sources_.data(), sizes_.data(), sizes_.size(), stream);
    // The driver may be older than the toolkit.
    has_batch_call_ = error != cudaErrorNotSupported && error != cudaErrorCallRequiresNewerDriver;
    if (has_batch_call_) return error;
  }
  cudaError_t error = cudaSuccess;
  for (std::size_t i = 0; i < sizes_.size() && error == cudaSuccess; ++i) {
    error = cudaMemcpyAsync(targets_[i], sources_[i], sizes_[i], cudaMemcpyDefault, stream);
  }
  return error;
}

}  // namespace kvactor::cuda
