#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/devices.hpp"
#include "cuda/driver.hpp"
#include "kvactor/units.hpp"

namespace kvactor::cuda {

/// The pool as GPUs see it. It is pinned from the front, in pieces, because one large registration
/// may fail and would hold the driver for seconds. No copy may span two pieces.
class PinnedPool {
 public:
  static constexpr std::size_t piece_bytes = 64_MiB;

  PinnedPool(std::shared_ptr<Driver> driver, std::shared_ptr<core::PoolMemory> memory)
      : driver_(std::move(driver)), memory_(std::move(memory)), bytes_(memory_->bytes()) {}
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;
  ~PinnedPool();

  /// Pins a piece for all GPUs, through the context of this one. One thread at a time may call it.
  /// Returns false when all is pinned, or the driver has refused.
  bool pin_next(int gpu);

  [[nodiscard]] bool is_all_pinned() const { return pinned_bytes_ == bytes_.size(); }
  [[nodiscard]] bool contains(const std::byte* address) const {
    return offset_of(address) < bytes_.size();
  }
  [[nodiscard]] bool is_pinned(const std::byte* address) const {
    return offset_of(address) < pinned_bytes_;
  }
  [[nodiscard]] std::size_t offset_of(const std::byte* address) const {
    return reinterpret_cast<std::uintptr_t>(address) -
           reinterpret_cast<std::uintptr_t>(bytes_.data());
  }
  [[nodiscard]] std::byte* piece(std::size_t index) const { return &bytes_[index * piece_bytes]; }

 private:
  std::shared_ptr<Driver> driver_;
  std::shared_ptr<core::PoolMemory> memory_;
  std::span<std::byte> bytes_;
  std::atomic<std::size_t> pinned_bytes_{0};
  int gpu_ = 0;
};

}  // namespace kvactor::cuda
