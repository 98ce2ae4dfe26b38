#pragma once

#include <cstddef>

#include "bench/gpu/gpu_resources.hpp"

namespace kvactor::bench {

/// Stands in for a model: products of square matrices that keep all of the GPU's processors busy.
class MatrixWork {
 public:
  /// `tiles` is the length of a side.
  explicit MatrixWork(std::size_t tiles);

  /// Computes enough products to outlast several loads, and returns the seconds taken.
  double run();

 private:
  [[nodiscard]] std::size_t matrix_bytes() const { return sizeof(float) * side_ * side_; }

  unsigned side_;
  /// The two factors and the product, end to end.
  CudaBytes matrices_;
  CudaStream stream_;
};

}  // namespace kvactor::bench
