// Takes the place of the GPU benchmark in a build without the CUDA Toolkit.

#include <stdexcept>

#include "bench/benchmarks.hpp"

namespace kvactor::bench {

std::vector<Row> run_gpu(const Context& /*context*/) {
  throw std::runtime_error(
      "this build has no CUDA support: build with nvcc 12 or later and -DKVACTOR_CUDA=ON");
}

}  // namespace kvactor::bench
