#include "runtime/wiring/tiers.hpp"

#include "actors/sinks/sinks.hpp"
#include "actors/sources/sources.hpp"

namespace kvactor::detail {

void add_sources_and_sinks(actors::Route& route, const std::optional<actors::Gds>& gds,
                           const actors::Providers& extra_sources) {
  // The fastest comes first. Each is asked only for the blocks that those before it do not have.
  route.sources.emplace_back(actors::pool_source);
  if (gds) {
    route.sources.push_back(actors::gds_source(*gds));
    // The pool is asked again, since a block that GDS passes on may have entered it meanwhile.
    route.sources.emplace_back(actors::pool_source);
  }
  if (route.has_disk) route.sources.emplace_back(actors::disk_source);
  if (route.cluster) {
    route.sources.emplace_back(actors::neighbour_source);
    route.sources.emplace_back(actors::peer_source);
  } else if (route.store) {
    route.sources.emplace_back(actors::store_source);
  }
  route.sources.insert(route.sources.end(), extra_sources.begin(), extra_sources.end());

  // The disks and the store are no sinks, since they are filled later, from the pool.
  if (route.deposits()) {
    route.sinks = {actors::home_sink};
  } else {
    route.sinks = {actors::pool_sink};
  }
}

}  // namespace kvactor::detail
