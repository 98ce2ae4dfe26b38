#include "core/copy/layer_progress.hpp"

#include <algorithm>

namespace kvactor::core {

void LayerProgress::advance(std::size_t source, std::uint32_t layers,
                            std::shared_ptr<const GpuEvent> event) {
  Source& from = sources_[source];
  if (!event) {
    from.done = std::max(from.done, layers);
    std::erase_if(from.queued, [&](const Queued& queued) { return queued.layers <= from.done; });
  } else if (layers > (from.queued.empty() ? from.done : from.queued.back().layers)) {
    from.queued.push_back({layers, event});
  }
}

bool LayerProgress::is_done(std::uint32_t layer) const {
  return std::ranges::all_of(sources_, [&](const Source& source) { return layer < source.done; });
}

std::optional<GpuEvents> LayerProgress::events_for(std::uint32_t layer) const {
  GpuEvents events;
  for (const Source& source : sources_) {
    if (layer < source.done) continue;
    const auto covering = std::ranges::upper_bound(source.queued, layer, {}, &Queued::layers);
    if (covering == source.queued.end() || !events.emplace_back(covering->event.lock())) {
      return std::nullopt;
    }
  }
  return events;
}

}  // namespace kvactor::core
