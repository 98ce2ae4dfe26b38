#include "core/cluster/adopters.hpp"

#include <algorithm>
#include <chrono>
#include <tuple>

namespace kvactor::core::cluster {
namespace {

constexpr Duration shortest_pause = std::chrono::milliseconds(100);
constexpr Duration longest_pause = std::chrono::seconds(30);

}  // namespace

NodeId Adopters::choose(std::span<const Profile> pools, Time now) {
  if (pauses_.size() > pools.size()) {
    std::erase_if(pauses_, [pools](const auto& each) {
      return std::ranges::find(pools, each.first, &Profile::id) == pools.end();
    });
  }
  // The hash spreads the nodes that are filling up over adopters of the same rank.
  const auto rank = [this](const Profile& node) {
    return std::tuple(node.is_keeper, node.host == self_.host, mix(self_.id, node.id));
  };
  const Profile* best = nullptr;
  for (const Profile& node : pools) {
    const auto pause = pauses_.find(node.id);
    if (node.id == self_.id || (pause != pauses_.end() && now < pause->second.end)) continue;
    if (best == nullptr || rank(node) > rank(*best)) best = &node;
  }
  return best == nullptr ? 0 : best->id;
}

void Adopters::refused(NodeId node, Time now) {
  const auto [found, is_first] = pauses_.try_emplace(node);
  Pause& pause = found->second;
  // The moves that were under way together count as one refusal.
  if (!is_first && now < pause.end) return;
  pause.length = std::clamp(2 * pause.length, shortest_pause, longest_pause);
  pause.end = now + pause.length;
}

}  // namespace kvactor::core::cluster
