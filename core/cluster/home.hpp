#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <tuple>

#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// Of the nodes with pools, the one with the highest rank stores a chain for a writer without one.
/// It is weighted rendezvous hashing: a node that comes or goes moves only its own share of the
/// chains.
inline std::tuple<bool, bool, double> rank_as_home(const Profile& node, const Profile& writer,
                                                   std::uint64_t chain) {
  const double uniform = std::ldexp(static_cast<double>((mix(chain, node.id) >> 12U) | 1U), -52);
  return {node.is_keeper, node.host == writer.host,
          static_cast<double>(node.pool_bytes) / -std::log(uniform)};
}

/// Null if there are no pools.
inline const Profile* home_among(std::span<const Profile> pools, const Profile& writer,
                                 std::uint64_t chain) {
  const auto home = std::ranges::max_element(
      pools, {}, [&](const Profile& node) { return rank_as_home(node, writer, chain); });
  return home == pools.end() ? nullptr : &*home;
}

}  // namespace kvactor::core::cluster
