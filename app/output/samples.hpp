#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

namespace kvactor::app {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Measurements of one thing, in the order they were taken.
using Samples = std::vector<double>;

/// The smallest sample that `share` (0 to 1) of them do not exceed, or 0 if there are none.
inline double quantile(Samples samples, double share) {
  if (samples.empty()) return 0;
  const auto rank =
      static_cast<std::ptrdiff_t>(std::ceil(share * static_cast<double>(samples.size())));
  const auto sample = samples.begin() + std::max<std::ptrdiff_t>(rank, 1) - 1;
  std::nth_element(samples.begin(), sample, samples.end());
  return *sample;
}

inline double median(const Samples& samples) {
  return quantile(samples, 0.5);
}

inline double sum(const Samples& samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0);
}

}  // namespace kvactor::app
