#include "core/cluster/recent_matches.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core::cluster {

void RecentMatches::add(std::vector<Item> items, ChosenHolders holders) {
  matches_.push_front({std::move(items), std::move(holders)});
  std::size_t kept = 0;
  for (std::size_t total = 0; kept < std::min(matches_.size(), max_matches); ++kept) {
    if ((total += matches_[kept].items.size()) > max_items) break;
  }
  matches_.resize(kept);
}

/// A load names some of its match's items, in the same order.
std::optional<ChosenHolders> RecentMatches::holders_of(std::span<const Item> items) const {
  for (const Match& match : matches_) {
    ChosenHolders found;
    std::vector<std::uint32_t> choices;
    std::size_t next = 0;
    for (std::size_t i = 0; i < match.items.size() && next < items.size(); ++i) {
      if (match.items[i].key != items[next].key || match.items[i].part != items[next].part)
        continue;
      if (choices.empty()) choices = match.holders.choices(match.items.size());
      if (choices[i] == 0) break;
      found.add(choices[i]);
      ++next;
    }
    if (next != items.size()) continue;
    found.nodes = match.holders.nodes;
    return found;
  }
  return std::nullopt;
}

void RecentMatches::forget(NodeId holder) {
  std::erase_if(matches_, [holder](const Match& match) {
    return std::ranges::count(match.holders.nodes, holder, &Profile::id) != 0;
  });
}

}  // namespace kvactor::core::cluster
