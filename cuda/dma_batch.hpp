#pragma once

#include <cstddef>
#include <vector>

#include <cuda_runtime_api.h>

#include "core/devices/host.hpp"

namespace kvactor::cuda {

/// Collects copies for the GPU's copy engines. It submits them with one `cudaMemcpyBatchAsync`
/// where CUDA has that call, and otherwise one by one.
class DmaBatch {
 public:
  void avoid_batch_call() { has_batch_call_ = false; }
  void clear();
  void add(const core::Run& run);
  /// After a failure, some of the copies may have been queued.
  cudaError_t submit(cudaStream_t stream);

 private:
  std::vector<void*> targets_;
  std::vector<const void*> sources_;
  std::vector<std::size_t> sizes_;
  bool has_batch_call_ = true;
};

}  // namespace kvactor::cuda
