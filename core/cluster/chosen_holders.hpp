#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// Whom to read each item of a list from.
struct ChosenHolders {
  /// So many items in a row have the same holder.
  struct Run {
    std::uint32_t items = 0;
    /// The holder's index in `nodes` plus one, or 0 if they have none.
    std::uint32_t choice = 0;
  };

  std::vector<Profile> nodes{};
  /// The items after the last run have no holder.
  std::vector<Run> runs{};

  void add(std::uint32_t choice) {
    if (runs.empty() || runs.back().choice != choice) runs.push_back({0, choice});
    ++runs.back().items;
  }

  /// The choice for each of so many items. Whatever the runs say, each is valid.
  [[nodiscard]] std::vector<std::uint32_t> choices(std::size_t items) const {
    std::vector<std::uint32_t> all;
    all.reserve(items);
    for (const Run& run : runs) {
      const std::size_t count = run.items < items - all.size() ? run.items : items - all.size();
      all.insert(all.end(), count, run.choice <= nodes.size() ? run.choice : 0);
    }
    all.resize(items);
    return all;
  }
};

}  // namespace kvactor::core::cluster
