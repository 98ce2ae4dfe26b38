#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/devices/gpu.hpp"
#include "cuda/pinned_pool.hpp"

namespace kvactor::cuda {

/// The host memory that a node's GPUs copy to and from: the node's own pool, and the pools of
/// neighbours that it has mapped. Thread-safe.
class HostPools : public std::enable_shared_from_this<HostPools> {
 public:
  HostPools(std::shared_ptr<Driver> driver, std::shared_ptr<core::PoolMemory> own,
            core::Pinning pinning);

  [[nodiscard]] const PinnedPool& own() const { return own_; }

  /// See `core::Gpus::add_neighbour`.
  std::shared_ptr<core::PoolMemory> add_neighbour(std::shared_ptr<core::PoolMemory> memory,
                                                  core::Pinning pinning);
  /// Returns the pool that contains this address, or null. The caller is about to copy from or to
  /// that pool, so this also schedules it for pinning.
  std::shared_ptr<const PinnedPool> use_pool_at(const std::byte* address);

  /// See `core::Gpus`. The node's own pool is pinned first.
  bool pin_next(const PinningGpu& gpu);
  void when_more_to_pin(std::function<void()> wake);

 private:
  struct Neighbour {
    /// Kept here so that a search need not own the pool, whose last owner has to unpin it.
    std::span<const std::byte> bytes;
    std::weak_ptr<PinnedPool> pool;
    bool is_wanted = false;
  };

  std::shared_ptr<Driver> driver_;
  PinnedPool own_;
  std::atomic<bool> is_own_wanted_;
  std::mutex mutex_;
  std::vector<Neighbour> neighbours_;
  std::function<void()> wake_;
};

}  // namespace kvactor::cuda
