#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cuda/pinned_pool.hpp"

namespace kvactor::cuda {

/// The pools that a node's GPUs copy with: its own, and those of its neighbours that it has mapped.
/// Any thread may call it.
class HostPools {
 public:
  HostPools(std::shared_ptr<Driver> driver, std::shared_ptr<core::PoolMemory> own);

  [[nodiscard]] const PinnedPool& own() const { return own_; }

  /// See `core::Gpus::add_neighbour`.
  std::shared_ptr<core::PoolMemory> add_neighbour(std::shared_ptr<core::PoolMemory> memory);
  /// The neighbour's pool around this address, or null. The caller is about to copy from it, so it
  /// is to be pinned from now on.
  std::shared_ptr<const PinnedPool> use_neighbour_at(const std::byte* address);

  /// See `core::Gpus`. The node's own pool is pinned first.
  bool pin_next(int gpu);
  void when_more_to_pin(std::function<void()> wake);

 private:
  struct Neighbour {
    /// Known without owning the pool, whose last owner has to unpin it.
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
