#pragma once

#include <cstddef>
#include <span>

#include "app/engine/engine_memory.hpp"
#include "bench/gpu/gpu_resources.hpp"
#include "bench/harness/shapes.hpp"

namespace kvactor::bench {

/// An `EngineMemory` on the first GPU. Its bytes are made and checked in a mirror on the host.
/// Every call returns with the GPU done.
class GpuEngineMemory {
 public:
  GpuEngineMemory(std::size_t pages, const Shape& shape);

  [[nodiscard]] const PagedLayout& layout() const noexcept { return layout_; }
  /// These two are addresses on the GPU.
  [[nodiscard]] std::span<std::byte> bytes() const noexcept;
  [[nodiscard]] std::span<std::byte> segment(std::size_t page, std::size_t layer) const noexcept;

  /// Writes each key's block into its page, as a prefill would.
  void fill(std::span<const std::size_t> pages, std::span<const Key> keys);
  /// Overwrites every page, so that a load which copies nothing cannot pass for a good one.
  void poison();
  /// Throws unless every byte of each page is that of its key's block.
  void require_blocks(std::span<const std::size_t> pages, std::span<const Key> keys);

 private:
  app::EngineMemory mirror_;
  CudaBytes memory_;
  CudaStream stream_;
  PagedLayout layout_;
};

}  // namespace kvactor::bench
