#include "cuda/host_pools.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::cuda {

HostPools::HostPools(std::shared_ptr<Driver> driver, std::shared_ptr<core::PoolMemory> own,
                     core::Pinning pinning)
    : driver_(std::move(driver)),
      own_(driver_, std::move(own), PinnedPool::Owner::this_node),
      is_own_wanted_(pinning == core::Pinning::ahead) {}

std::shared_ptr<core::PoolMemory> HostPools::add_neighbour(std::shared_ptr<core::PoolMemory> memory,
                                                           core::Pinning pinning) {
  const auto pool = std::make_shared<PinnedPool>(driver_, memory, PinnedPool::Owner::neighbour);
  const std::lock_guard lock(mutex_);
  std::erase_if(neighbours_, [](const Neighbour& neighbour) { return neighbour.pool.expired(); });
  neighbours_.push_back({memory->bytes(), pool, pinning == core::Pinning::ahead});
  if (neighbours_.back().is_wanted && wake_) wake_();
  return {pool, memory.get()};
}

std::shared_ptr<const PinnedPool> HostPools::use_pool_at(const std::byte* address) {
  const std::lock_guard lock(mutex_);
  if (own_.contains(address)) {
    if (!is_own_wanted_.exchange(true) && wake_) wake_();
    return {shared_from_this(), &own_};
  }
  for (Neighbour& neighbour : neighbours_) {
    if (offset_in(neighbour.bytes, address) >= neighbour.bytes.size()) continue;
    // A pool that has been unmapped may have lain where this one is now.
    std::shared_ptr<const PinnedPool> pool = neighbour.pool.lock();
    if (!pool) continue;
    if (!std::exchange(neighbour.is_wanted, true) && wake_) wake_();
    return pool;
  }
  return nullptr;
}

bool HostPools::pin_next(const PinningGpu& gpu) {
  if (is_own_wanted_ && own_.pin_next(gpu)) return true;
  std::unique_lock lock(mutex_);
  const std::vector<Neighbour> neighbours = neighbours_;
  lock.unlock();
  return std::ranges::any_of(neighbours, [&gpu](const Neighbour& neighbour) {
    const std::shared_ptr<PinnedPool> pool = neighbour.is_wanted ? neighbour.pool.lock() : nullptr;
    return pool && pool->pin_next(gpu);
  });
}

void HostPools::when_more_to_pin(std::function<void()> wake) {
  const std::lock_guard lock(mutex_);
  wake_ = std::move(wake);
}

}  // namespace kvactor::cuda
