#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <span>

#include "core/geometry.hpp"

namespace kvactor::core::disk {

/// Whole, aligned pages, as direct I/O needs them. Zeros at first.
class Pages {
 public:
  Pages() = default;
  explicit Pages(std::size_t size_bytes)
      : size_bytes_(round_up(size_bytes, page_bytes)),
        data_(static_cast<std::byte*>(::operator new(size_bytes_, alignment))) {
    std::ranges::fill(bytes(), std::byte{0});
  }

  [[nodiscard]] std::span<std::byte> bytes() const { return {data_.get(), size_bytes_}; }

 private:
  static constexpr std::align_val_t alignment{page_bytes};
  struct Free {
    void operator()(std::byte* data) const noexcept { ::operator delete(data, alignment); }
  };

  std::size_t size_bytes_ = 0;
  std::unique_ptr<std::byte, Free> data_;
};

}  // namespace kvactor::core::disk
