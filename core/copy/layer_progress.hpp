#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/devices/gpu.hpp"

namespace kvactor::core {

/// Tracks which layers of a load are in place. Each device that the load copies to reports on its
/// own, and a layer is in place once it is on all of them.
class LayerProgress {
 public:
  explicit LayerProgress(std::size_t devices = 1) : devices_(devices) {}

  /// Reports that the first `layers` layers are in place on a device, or with an `event`, that they
  /// will be once the GPU reaches it. `device` is an index into the load's devices.
  void advance(std::size_t device, std::uint32_t layers, std::shared_ptr<const GpuEvent> event);

  [[nodiscard]] bool is_done(std::uint32_t layer) const;
  /// The events to wait for until the layer is in place, or `nullopt` if some of its copies are not
  /// queued yet.
  [[nodiscard]] std::optional<GpuEvents> events_for(std::uint32_t layer) const;

 private:
  struct Queued {
    std::uint32_t layers = 0;
    /// The stream owns the event. If it has expired, its chunk has ended, and may have failed.
    std::weak_ptr<const GpuEvent> event;
  };
  struct PerDevice {
    std::uint32_t done = 0;
    std::vector<Queued> queued;
  };

  std::vector<PerDevice> devices_;
};

}  // namespace kvactor::core
