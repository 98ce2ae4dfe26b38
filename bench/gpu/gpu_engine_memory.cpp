#include "bench/gpu/gpu_engine_memory.hpp"

#include <stdexcept>
#include <utility>
#include <vector>

#include <fmt/format.h>

namespace kvactor::bench {

GpuEngineMemory::GpuEngineMemory(std::size_t pages, const Shape& shape)
    : mirror_(pages, shape.block_bytes(), shape.layers),
      memory_(allocate_on_gpu(mirror_.bytes().size())) {
  std::vector<Region> regions(shape.layers);
  for (std::size_t layer = 0; layer < regions.size(); ++layer) {
    regions[layer] = {.base = segment(0, layer).data(),
                      .stride_bytes = shape.layer_bytes,
                      .size_bytes = shape.layer_bytes,
                      .device = Device::gpu(0)};
  }
  layout_ = PagedLayout(std::move(regions), pages);
}

std::span<std::byte> GpuEngineMemory::bytes() const noexcept {
  return {memory_.get(), mirror_.bytes().size()};
}

std::span<std::byte> GpuEngineMemory::segment(std::size_t page, std::size_t layer) const noexcept {
  const std::span<std::byte> mirrored = mirror_.segment(page, layer);
  return {memory_.get() + (mirrored.data() - mirror_.bytes().data()), mirrored.size()};
}

void GpuEngineMemory::fill(std::span<const std::size_t> pages, std::span<const Key> keys) {
  for (std::size_t block = 0; block < keys.size(); ++block) mirror_.fill(pages[block], keys[block]);
  stream_.copy(memory_.get(), mirror_.bytes().data(), bytes().size(), cudaMemcpyHostToDevice);
  stream_.wait();
}

void GpuEngineMemory::poison() {
  stream_.fill(memory_.get(), 0xEE, bytes().size());
  stream_.wait();
}

void GpuEngineMemory::require_blocks(std::span<const std::size_t> pages,
                                     std::span<const Key> keys) {
  stream_.copy(mirror_.bytes().data(), memory_.get(), bytes().size(), cudaMemcpyDeviceToHost);
  stream_.wait();
  for (std::size_t block = 0; block < keys.size(); ++block) {
    if (!mirror_.holds(pages[block], keys[block])) {
      throw std::runtime_error(fmt::format("block {} was loaded with wrong bytes", block));
    }
  }
}

}  // namespace kvactor::bench
