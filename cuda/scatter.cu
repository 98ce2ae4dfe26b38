#include "cuda/scatter.hpp"

namespace kvactor::cuda {
namespace {

__global__ void __launch_bounds__(scatter_block_threads)
    run_scatter(const ScatterEntry* table, unsigned count) {
  scatter(table, count, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

}  // namespace

const void* scatter_kernel() {
  return reinterpret_cast<const void*>(&run_scatter);
}

}  // namespace kvactor::cuda
