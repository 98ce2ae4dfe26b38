#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "core/cluster/chosen_holders.hpp"
#include "core/model/item.hpp"

namespace kvactor::core::cluster {

/// The holders that the leader has named in its answers to a node's last matches. A load that
/// follows such a match asks them at once. They may have lost the blocks since, and then say so.
class RecentMatches {
 public:
  static constexpr std::size_t max_matches = 64;
  static constexpr std::size_t max_items = 32'768;

  void add(std::vector<Item> items, ChosenHolders holders);
  /// Nothing unless one match has found a holder for each of these items.
  [[nodiscard]] std::optional<ChosenHolders> holders_of(std::span<const Item> items) const;
  /// Forgets the matches that name this holder.
  void forget(NodeId holder);

 private:
  struct Match {
    std::vector<Item> items;
    ChosenHolders holders;
  };

  /// The newest comes first.
  std::deque<Match> matches_;
};

}  // namespace kvactor::core::cluster
