#pragma once

#include <functional>
#include <memory>

#include "core/devices/gpu.hpp"
#include "tests/sim/story.hpp"

namespace kvactor::sim {

/// One GPU, whose memory is the host's. A chunk's bytes move at the moment that it ends, which is
/// the worst one for a runtime that has let go of them too early.
class SimGpu final : public core::Gpus, public std::enable_shared_from_this<SimGpu> {
 public:
  SimGpu(Story& story, std::uint64_t seed) : story_(story), dice_(seed) {}

  /// Sees each chunk before its bytes move.
  std::function<void(std::span<const core::Run>)> on_runs;
  /// One call in so many fails.
  std::uint64_t error_odds = 0;
  bool is_hung = false;

  Status use(std::int16_t gpu) override;
  Result<std::int16_t> current() override { return std::int16_t{0}; }
  Result<std::int16_t> owner_of(const void* /*address*/) override { return std::int16_t{0}; }
  std::optional<core::NumaNode> numa_node(std::int16_t /*gpu*/) override { return std::nullopt; }
  std::unique_ptr<core::AddressCheck> address_check() override { return nullptr; }
  Result<core::GpuEvents> mark(After after, std::span<const std::int16_t> gpus) override;
  std::unique_ptr<core::GpuStream> open_stream(std::int16_t gpu,
                                               core::Direction direction) override;
  std::vector<std::unique_ptr<core::DirectReader>> open_direct_readers(
      std::int16_t /*gpu*/, const core::DirectSettings& /*settings*/) override {
    return {};
  }
  std::shared_ptr<core::PoolMemory> add_neighbour(std::shared_ptr<core::PoolMemory> pool,
                                                  core::Pinning /*pinning*/) override {
    return pool;
  }
  bool pin_next() override { return false; }
  void when_more_to_pin(std::function<void()> /*wake*/) override {}

 private:
  class Work;
  class Stream;

  bool fails();

  Story& story_;
  Dice dice_;
};

}  // namespace kvactor::sim
