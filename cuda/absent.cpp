// Replaces this whole folder in a build without the CUDA Toolkit.

#include "cuda/gpus.hpp"

namespace kvactor::cuda {

std::shared_ptr<core::Gpus> make_gpus(std::shared_ptr<core::PoolMemory> /*pool*/,
                                      core::Pinning /*pinning*/,
                                      std::shared_ptr<core::Numa> /*numa*/) {
  return nullptr;
}

}  // namespace kvactor::cuda
