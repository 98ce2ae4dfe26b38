#include "cuda/checksum.hpp"

namespace kvactor::cuda {
namespace {

__global__ void __launch_bounds__(checksum_block_threads)
    run_checksum(ChecksumEntry* table, unsigned count) {
  __shared__ ChecksumTables tables;
  fill_tables(tables, threadIdx.x, blockDim.x);
  __syncthreads();

  const unsigned lane = threadIdx.x % warp_threads;
  const unsigned warps = gridDim.x * blockDim.x / warp_threads;
  // Neighbouring pieces go to different blocks, so that a short table uses them all.
  for (unsigned index = threadIdx.x / warp_threads * gridDim.x + blockIdx.x; index < count;
       index += warps) {
    std::uint32_t sum = checksum_share(tables, table[index].data, table[index].size_bytes, lane);
    for (unsigned distance = warp_threads / 2; distance != 0; distance /= 2) {
      sum ^= __shfl_xor_sync(~0U, sum, distance);
    }
    if (lane == 0) table[index].checksum = sum;
  }
}

}  // namespace

const void* checksum_kernel() {
  return reinterpret_cast<const void*>(&run_checksum);
}

}  // namespace kvactor::cuda
