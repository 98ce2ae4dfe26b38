#pragma once

namespace kvactor::bench {

/// A thread block is this many threads square, and computes as many elements of the product.
inline constexpr unsigned matrix_tile = 32;

/// For `cudaLaunchKernel`, with a thread for each element. Its arguments are `const float* left`,
/// `const float* right`, `float* product` and `unsigned side`, which is a multiple of the tile.
const void* matrix_kernel();

}  // namespace kvactor::bench
