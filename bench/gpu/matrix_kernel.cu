#include "bench/gpu/matrix_kernel.hpp"

namespace kvactor::bench {
namespace {

constexpr unsigned block_threads = matrix_tile * matrix_tile;

__global__ void __launch_bounds__(block_threads)
    multiply(const float* left, const float* right, float* product, unsigned side) {
  __shared__ float left_tile[matrix_tile][matrix_tile];
  __shared__ float right_tile[matrix_tile][matrix_tile];
  const unsigned x = threadIdx.x;
  const unsigned y = threadIdx.y;
  const unsigned row = blockIdx.y * matrix_tile + y;
  const unsigned column = blockIdx.x * matrix_tile + x;

  float sum = 0;
  for (unsigned start = 0; start < side; start += matrix_tile) {
    left_tile[y][x] = left[row * side + start + x];
    right_tile[y][x] = right[(start + y) * side + column];
    __syncthreads();
    for (unsigned k = 0; k < matrix_tile; ++k) sum += left_tile[y][k] * right_tile[k][x];
    __syncthreads();
  }
  product[row * side + column] = sum;
}

}  // namespace

const void* matrix_kernel() {
  return reinterpret_cast<const void*>(&multiply);
}

}  // namespace kvactor::bench
