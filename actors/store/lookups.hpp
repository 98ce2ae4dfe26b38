#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/cluster/node.hpp"
#include "messages/cluster_wire.hpp"

// What meta lookup actors and the leader share in their dealings with a store actor.

namespace kvactor::actors {

/// Asks for the items whose code is not `ok`.
inline pb::FindStored query_for_misses(const pb::Context& context,
                                       std::span<const core::Item> items,
                                       std::span<const Code> codes) {
  std::vector<core::Item> missing;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (codes[i] != Code::ok) missing.push_back(items[i]);
  }
  return messages::make<pb::FindStored>(context, missing);
}

/// Adds the hits of the answer to that query. Returns `pb::Holders::in_store`.
inline std::string add_store_hits(std::span<Code> codes, const pb::Codes& answer) {
  std::string in_store(codes.size(), 0);
  const std::vector<Code> stored = messages::codes_of(answer);
  auto next = stored.begin();
  for (std::size_t i = 0; i < codes.size() && next != stored.end(); ++i) {
    if (codes[i] == Code::ok || *next++ != Code::ok) continue;
    codes[i] = Code::ok;
    in_store[i] = 1;
  }
  return in_store;
}

inline pb::WriteMarker marker_for(const pb::Remove& request) {
  return messages::make<pb::WriteMarker>(request.context(), messages::items_of(request));
}

inline pb::WriteMarker marker_for(const pb::Reset& request) {
  auto marker = messages::make<pb::WriteMarker>(request.context());
  marker.set_is_reset(true);
  return marker;
}

/// Why a removal or reset may not hold in the store or in the cluster, or nothing.
inline std::string shortfall_of(const pb::Applied& marked) {
  return marked.code() != 0 ? marked.message() : marked.shortfall();
}

/// The id of the epoch that the reset at this position begins. It is the same whoever applies the
/// marker, so a cluster that has forgotten its position does not apply that reset twice.
inline std::uint64_t epoch_id_for(const pb::StorePosition& reset) {
  return core::cluster::mix(reset.id(), reset.count());
}

}  // namespace kvactor::actors
