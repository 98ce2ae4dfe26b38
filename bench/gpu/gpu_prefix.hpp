#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "bench/gpu/gpu_resources.hpp"
#include "bench/harness/prefix.hpp"

namespace kvactor::bench {

/// A `Prefix` on the first GPU. Its bytes are made and checked in a mirror on the host. Every call
/// returns with the GPU done.
class GpuPrefix {
 public:
  GpuPrefix(const Shape& shape, std::size_t blocks)
      : mirror_(shape, blocks), memory_(allocate_on_gpu(mirror_.size_bytes())) {
    std::vector<Region> regions(shape.layers);
    for (std::size_t layer = 0; layer < regions.size(); ++layer) {
      regions[layer] = {.base = segment(0, layer).data(),
                        .stride_bytes = shape.layer_bytes,
                        .size_bytes = shape.layer_bytes,
                        .device = Device::gpu(0)};
    }
    layout_ = PagedLayout(std::move(regions), blocks);
  }

  /// It has the keys and their pages.
  [[nodiscard]] const Prefix& mirror() const { return mirror_; }

  /// These three have addresses on the GPU.
  [[nodiscard]] Buffers buffers() const { return layout_.select(mirror_.pages()); }
  [[nodiscard]] std::span<std::byte> bytes() const { return {memory_.get(), mirror_.size_bytes()}; }
  [[nodiscard]] std::span<std::byte> segment(std::size_t page, std::size_t layer) const {
    const std::span<std::byte> mirrored = mirror_.engine().segment(page, layer);
    return {memory_.get() + (mirrored.data() - host_bytes()), mirrored.size()};
  }

  /// Computes blocks that no cache has seen.
  void prefill() {
    mirror_.prefill();
    stream_.copy(memory_.get(), host_bytes(), bytes().size(), cudaMemcpyHostToDevice);
    stream_.wait();
  }

  /// Runs a trial that loads, with other pages than the save came from, and returns its seconds.
  /// The check of their bytes covers that save too.
  double checked(const std::function<double()>& trial) {
    double seconds = 0;
    mirror_.load_by([&] {
      // A load which copies nothing must not pass for a good one.
      stream_.fill(memory_.get(), 0xEE, bytes().size());
      stream_.wait();
      seconds = trial();
      stream_.copy(host_bytes(), memory_.get(), bytes().size(), cudaMemcpyDeviceToHost);
      stream_.wait();
    });
    return seconds;
  }

 private:
  [[nodiscard]] std::byte* host_bytes() const { return mirror_.engine().bytes().data(); }

  Prefix mirror_;
  CudaBytes memory_;
  CudaStream stream_;
  PagedLayout layout_;
};

}  // namespace kvactor::bench
