#include "core/cluster/circle.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core::cluster {
namespace {

constexpr std::size_t max_sightings = 256;

}  // namespace

std::vector<NodeId> circle_of(NodeId node, std::vector<Profile> pools) {
  std::ranges::sort(pools, {}, [](const Profile& pool) { return std::pair(pool.host, pool.id); });
  const auto place =
      static_cast<std::size_t>(std::ranges::find(pools, node, &Profile::id) - pools.begin());
  std::vector<NodeId> circle;
  if (place == pools.size()) return circle;
  const std::size_t circles = (pools.size() + max_circle - 1) / max_circle;
  for (std::size_t i = 0; i < pools.size(); ++i) {
    if (i * circles / pools.size() == place * circles / pools.size()) circle.push_back(pools[i].id);
  }
  return circle;
}

void ChainHolders::add(NodeId holder, const Item& item) {
  if (sightings_.size() == max_sightings) sightings_.pop_front();
  sightings_.push_back({holder, item});
}

void ChainHolders::add_holders_of(std::span<const Item> chain, std::vector<NodeId>& nodes) const {
  for (const auto& [holder, item] : sightings_) {
    if (std::ranges::find(nodes, holder) != nodes.end()) continue;
    const std::size_t i = index_of(chain, {{}, 0, item.block});
    if (i < chain.size() && chain[i].key == item.key) nodes.push_back(holder);
  }
}

}  // namespace kvactor::core::cluster
