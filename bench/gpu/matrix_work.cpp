#include "bench/gpu/matrix_work.hpp"

#include <array>

#include "app/output/samples.hpp"
#include "bench/gpu/matrix_kernel.hpp"

namespace kvactor::bench {
namespace {

constexpr int products = 8;
/// A float whose four bytes have this value is about 0.01.
constexpr int factor_byte = 0x3C;

}  // namespace

MatrixWork::MatrixWork(std::size_t tiles)
    : side_(static_cast<unsigned>(tiles) * matrix_tile),
      matrices_(allocate_on_gpu(3 * matrix_bytes())) {
  stream_.fill(matrices_.get(), factor_byte, 2 * matrix_bytes());
  stream_.wait();
}

double MatrixWork::run() {
  std::byte* left = matrices_.get();
  std::byte* right = left + matrix_bytes();
  std::byte* product = right + matrix_bytes();
  std::array<void*, 4> arguments{&left, &right, &product, &side_};
  const dim3 grid(side_ / matrix_tile, side_ / matrix_tile);
  const dim3 block(matrix_tile, matrix_tile);

  const app::Stopwatch watch;
  for (int launch = 0; launch < products; ++launch) {
    require_cuda(cudaLaunchKernel(matrix_kernel(), grid, block, arguments.data(), 0, stream_.get()),
                 "launching the matrix kernel");
  }
  stream_.wait();
  return watch.seconds();
}

}  // namespace kvactor::bench
