#include "core/copy/layer_progress.hpp"

#include <algorithm>

namespace kvactor::core {

void LayerProgress::advance(std::size_t device, std::uint32_t layers,
                            std::shared_ptr<const GpuEvent> event) {
  PerDevice& from = devices_[device];
  if (!event) {
    from.done = std::max(from.done, layers);
    std::erase_if(from.queued, [&](const Queued& queued) { return queued.layers <= from.done; });
  } else if (layers > (from.queued.empty() ? from.done : from.queued.back().layers)) {
    from.queued.push_back({layers, event});
  }
}

bool LayerProgress::is_done(std::uint32_t layer) const {
  return std::ranges::all_of(devices_,
                             [&](const PerDevice& device) { return layer < device.done; });
}

std::optional<GpuEvents> LayerProgress::events_for(std::uint32_t layer) const {
  GpuEvents events;
  for (const PerDevice& device : devices_) {
    if (layer < device.done) continue;
    const auto covering = std::ranges::upper_bound(device.queued, layer, {}, &Queued::layers);
    if (covering == device.queued.end() || !events.emplace_back(covering->event.lock())) {
      return std::nullopt;
    }
  }
  return events;
}

}  // namespace kvactor::core
