#include "app/output/samples.hpp"
#include "bench/gpu/matrix_work.hpp"

namespace kvactor::bench {
namespace {

constexpr int products = 8;
/// A float whose four bytes have this value is about 0.01.
constexpr int factor_byte = 0x3C;

/// A thread block is this many threads square, and computes as many elements of the product.
constexpr unsigned matrix_tile = 32;
constexpr unsigned block_threads = matrix_tile * matrix_tile;

/// There is a thread for each element of the product. `side` is a multiple of the tile.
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

MatrixWork::MatrixWork(std::size_t tiles)
    : side_(static_cast<unsigned>(tiles) * matrix_tile),
      matrices_(allocate_on_gpu(3 * matrix_bytes())) {
  stream_.fill(matrices_.get(), factor_byte, 2 * matrix_bytes());
  stream_.wait();
}

double MatrixWork::run() {
  float* left = reinterpret_cast<float*>(matrices_.get());
  float* right = left + side_ * side_;
  float* product = right + side_ * side_;
  const dim3 grid(side_ / matrix_tile, side_ / matrix_tile);
  const dim3 block(matrix_tile, matrix_tile);

  const app::Stopwatch watch;
  for (int launch = 0; launch < products; ++launch) {
    multiply<<<grid, block, 0, stream_.get()>>>(left, right, product, side_);
    require_cuda(cudaGetLastError(), "launching the matrix kernel");
  }
  stream_.wait();
  return watch.seconds();
}

}  // namespace kvactor::bench
