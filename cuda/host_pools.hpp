#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cuda/pinned_pool.hpp"

namespace kvactor::cuda {

/// The host memory that a node's GPUs copy to and from: the node's own pool, and the pools of
/// neighbours that it has mapped. Thread-safe.
class HostPools {
 public:
  HostPools(std::shared_ptr<Driver> driver, std::shared_ptr<core::PoolMemory> own);

  [[nodiscard]] const PinnedPool& own() const { return own_; }

  /// See `core::Gpus::add_neighbour`.
  std::shared_ptr<core::PoolMemory> add_neighbour(std::shared_ptr<core::PoolMemory> memory);
  /// Returns the neighbour's pool that contains this address, or null. The caller is about to copy
  /// from that pool, so this also schedules it for pinning.
  std::shared_ptr<const PinnedPool> use_neighbour_at(const std::byte* address);

  /// See `core::Gpus`. The node's own pool is pinned first.
  bool pin_next(int gpu);
  void when_more_to_pin(std::function<void()> wake);

 private:
  struct Neighbour {
    /// Kept here so that a search need not own the pool, whose last owner has to unpin it.
    std::span<const std::byte> bytes;
    std::weak_ptr<PinnedPool> pool;
    bool is_used = false;
  };

  std::shared_ptr<Driver> driver_;
  PinnedPool own_;
  std::mutex mutex_;
  std::vector<Neighbour> neighbours_;
  std::function<void()> wake_;
};

}  // namespace kvactor::cuda
