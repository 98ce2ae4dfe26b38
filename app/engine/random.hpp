#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "kvactor/key.hpp"

namespace kvactor::app {

/// Scatters the bits of `value`. No two values give the same result.
constexpr std::uint64_t scatter(std::uint64_t value) noexcept {
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9U;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111ebU;
  return value ^ (value >> 31U);
}

/// A key that looks like a hash, as real ones do, and that no other number gives.
constexpr Key numbered_key(std::uint64_t number) noexcept {
  const std::uint64_t high = scatter(number + 1);
  return {high, scatter(~high)};
}

/// SplitMix64. Unlike the standard distributions, it draws the same with every compiler.
class Random {
 public:
  explicit constexpr Random(std::uint64_t seed) noexcept : state_(seed) {}

  constexpr std::uint64_t next() noexcept { return scatter(state_ += 0x9e3779b97f4a7c15U); }

  /// From 0 to `bound - 1`.
  constexpr std::uint64_t below(std::uint64_t bound) noexcept { return next() % bound; }

 private:
  std::uint64_t state_;
};

/// The page numbers from 0 to `count - 1`, in random order.
inline std::vector<std::size_t> shuffled_pages(std::size_t count, Random& random) {
  std::vector<std::size_t> pages(count);
  std::iota(pages.begin(), pages.end(), std::size_t{0});
  for (std::size_t left = count; left > 1; --left) {
    std::swap(pages[left - 1], pages[random.below(left)]);
  }
  return pages;
}

}  // namespace kvactor::app
