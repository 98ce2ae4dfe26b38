#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "core/disk/format.hpp"
#include "core/item.hpp"

namespace kvactor::core::cluster {

/// The resets and latest removals of one cache. Every node keeps it, so that whoever leads can tell
/// what a returning node has missed. Where that cannot be told, blocks are dropped.
struct History {
  static constexpr std::size_t max_ancestors = 64;
  static constexpr std::size_t max_removals = 1024;
  static constexpr std::size_t max_removed_items = 32'768;

  struct Removal {
    std::uint64_t id = 0;
    std::vector<Item> items;
  };

  /// What a node must do to its blocks.
  struct Catchup {
    bool resets = false;
    /// It is further behind than the log reaches, so it drops them all within the same epoch.
    bool purges = false;
    std::vector<Item> removed;
  };

  disk::Epoch epoch;
  /// The ids of the epochs that this one was raised from, oldest first.
  std::vector<std::uint64_t> ancestors{};
  /// Where `removals` begins.
  disk::Mark base{};
  std::deque<Removal> removals{};

  [[nodiscard]] disk::Mark mark() const;
  /// For a node that has all but the last removal.
  [[nodiscard]] History last_step() const;

  /// Ids are random, and never 0.
  void raise(std::uint64_t id);
  void remove(Removal removal);

  /// The leader takes in what a node knows, with an id in case it needs a new epoch. Returns
  /// whether it has changed, so that every other node must follow too.
  bool meet(const History& other, std::uint64_t id);

  /// Whether a history can be followed: epochs only rise.
  [[nodiscard]] bool precedes(const History& leaders) const {
    return leaders.epoch == epoch || leaders.epoch.counter > epoch.counter;
  }
  Catchup follow(const History& leaders);

 private:
  [[nodiscard]] bool descends_from(const disk::Epoch& other) const;
  [[nodiscard]] bool passes(const disk::Mark& other) const;
};

}  // namespace kvactor::core::cluster
