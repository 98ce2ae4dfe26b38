#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <vector>

#include "core/cluster/node.hpp"
#include "core/model/item.hpp"

namespace kvactor::core::cluster {

/// The most nodes in a circle, which bounds the notices that one request causes.
inline constexpr std::size_t max_circle = 8;

/// Returns the circle of one of the nodes with pools, or nothing if `node` is not among them.
///
/// The nodes of a circle hear of all each other's requests. An eviction policy that saw only its
/// own node's would learn that conversations seldom continue, since most continue on other nodes.
/// Circles are of equal size, neighbours share one where they can, and every node finds the same.
std::vector<NodeId> circle_of(NodeId node, std::vector<Profile> pools);

/// Remembers on which other nodes the last matches have found blocks. Those hear of the request
/// that follows, even if they are in another circle, so that its chain ages as a whole.
class ChainHolders {
 public:
  /// `holder` has this item of a chain.
  void add(NodeId holder, const Item& item);
  /// Adds the holders of the chain's items to `nodes`, unless they are there already.
  void add_holders_of(std::span<const Item> chain, std::vector<NodeId>& nodes) const;

 private:
  struct Sighting {
    NodeId holder = 0;
    Item item;
  };

  std::deque<Sighting> sightings_;
};

}  // namespace kvactor::core::cluster
