#include "actors/transfer/route.hpp"

#include "actors/cluster/member.hpp"

namespace kvactor::actors {

std::size_t Route::links_per_transfer() const {
  return std::clamp<std::size_t>(lanes.size() / 2, 1, core::max_links_per_node / 2);
}

core::shared_index::View Route::view(std::uint64_t epoch, core::Time now) const {
  core::shared_index::View::Setup setup{identity, epoch, pool.memory ? &pool : nullptr};
  setup.has_store = static_cast<bool>(store);
  if (cluster) {
    setup.is_in_cluster = true;
    // The epoch is compared afterwards, so that this cannot be a position in a later one.
    const std::uint64_t position = cluster->cache->neighbour_reads->position;
    const core::shared_index::Neighbours& neighbours = *cluster->member->neighbours;
    if (*cluster->cache->epoch == epoch && neighbours.is_member_at(now)) {
      setup.position = position;
      setup.neighbours = neighbours.pools();
    }
  }
  return core::shared_index::View(std::move(setup));
}

}  // namespace kvactor::actors
