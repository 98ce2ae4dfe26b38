#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/devices/gpu.hpp"

namespace kvactor::core {

/// How far a load has got. It has a source for each device that it copies to, and a layer is in
/// place when it is for all of them.
class LayerProgress {
 public:
  explicit LayerProgress(std::size_t devices = 1) : devices_(devices) {}

  /// So many layers are in place, or with an event, will be once the GPU has got there.
  void advance(std::size_t device, std::uint32_t layers, std::shared_ptr<const GpuEvent> event);

  [[nodiscard]] bool is_done(std::uint32_t layer) const;
  /// What is left to wait for until the layer is in place, or nothing if it is not all queued yet.
  [[nodiscard]] std::optional<GpuEvents> events_for(std::uint32_t layer) const;

 private:
  struct Queued {
    std::uint32_t layers = 0;
    /// The stream owns it. If it is gone, so is the chunk, which may have failed.
    std::weak_ptr<const GpuEvent> event;
  };
  struct PerDevice {
    std::uint32_t done = 0;
    std::vector<Queued> queued;
  };

  std::vector<PerDevice> devices_;
};

}  // namespace kvactor::core
