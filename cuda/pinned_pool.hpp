#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "core/devices/host.hpp"
#include "core/devices/numa.hpp"
#include "cuda/driver.hpp"
#include "kvactor/units.hpp"

namespace kvactor::cuda {

/// The offset of `address` in `bytes`. For an address outside them, it is at least their size.
inline std::size_t offset_in(std::span<const std::byte> bytes, const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(bytes.data());
}

/// The GPU through whose context memory is pinned for all GPUs.
struct PinningGpu {
  int index = 0;
  /// These two are set if the host has several NUMA nodes, and says which has the GPU.
  core::Numa* numa = nullptr;
  std::optional<core::NumaNode> numa_node{};
};

/// Pins a pool's memory for GPUs, and unpins it when destroyed. It pins from the front, in pieces,
/// because one large registration may fail and would hold the driver for seconds. No copy may span
/// two pieces.
class PinnedPool {
 public:
  static constexpr std::size_t piece_bytes = 64_MiB;

  enum class Owner : std::uint8_t { this_node, neighbour };

  PinnedPool(std::shared_ptr<Driver> driver, std::shared_ptr<core::PoolMemory> memory, Owner owner)
      : driver_(std::move(driver)),
        memory_(std::move(memory)),
        bytes_(memory_->bytes()),
        owner_(owner) {}
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;
  ~PinnedPool();

  /// Pins the next piece for all GPUs. A piece of this node's own memory is first moved to the NUMA
  /// node of `gpu`. Any thread may call this. Returns false if it has pinned nothing, because all
  /// is pinned or the driver has refused.
  bool pin_next(const PinningGpu& gpu);

  [[nodiscard]] bool is_all_pinned() const { return pinned_bytes_ == bytes_.size(); }
  [[nodiscard]] bool contains(const std::byte* address) const {
    return offset_of(address) < bytes_.size();
  }
  [[nodiscard]] bool is_pinned(const std::byte* address) const {
    return offset_of(address) < pinned_bytes_;
  }
  [[nodiscard]] std::size_t offset_of(const std::byte* address) const {
    return offset_in(bytes_, address);
  }
  /// Where the piece around an address of this pool begins.
  [[nodiscard]] const std::byte* piece_of(const std::byte* address) const {
    return address - offset_of(address) % piece_bytes;
  }

 private:
  std::shared_ptr<Driver> driver_;
  std::shared_ptr<core::PoolMemory> memory_;
  std::span<std::byte> bytes_;
  Owner owner_;
  std::atomic<std::size_t> pinned_bytes_{0};

  std::mutex pinning_mutex_;
  bool is_refused_ = false;
  int gpu_ = 0;
};

}  // namespace kvactor::cuda
