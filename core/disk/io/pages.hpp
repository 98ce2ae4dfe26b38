#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/pool/geometry.hpp"

namespace kvactor::core::disk {

/// Whole, aligned pages, as direct I/O needs them. Zeros at first.
///
/// They are cut from a plain allocation. glibc 2.36 does not put an aligned one where another
/// of its size has been, so a heap in which those come and go grows with uptime.
class Pages {
 public:
  Pages() = default;
  explicit Pages(std::size_t size_bytes)
      : size_bytes_(round_up(size_bytes, page_bytes)), memory_(size_bytes_ + page_bytes - 1) {}
  Pages(Pages&&) = default;
  Pages& operator=(Pages&&) = default;

  [[nodiscard]] std::span<std::byte> bytes() const {
    const auto address = reinterpret_cast<std::uintptr_t>(memory_.data());
    return {reinterpret_cast<std::byte*>(round_up(address, page_bytes)), size_bytes_};
  }

 private:
  std::size_t size_bytes_ = 0;
  std::vector<std::byte> memory_;
};

}  // namespace kvactor::core::disk
