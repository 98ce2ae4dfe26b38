#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "core/disk/format.hpp"
#include "core/model/item.hpp"

namespace kvactor::core::cluster {

/// The resets and latest removals of one cache. Every node keeps it, so that whoever leads can tell
/// what a returning node has missed. Where that cannot be told, blocks are dropped.
///
/// The removals that one leader adds in a row are a run, and share a random id. A mark therefore
/// names a point in one run, and a history that has seen that run up to there, or further, has
/// taken in everything before that point, even after its log has moved on.
struct History {
  static constexpr std::size_t max_seen = 256;
  static constexpr std::size_t max_removals = 1024;
  static constexpr std::size_t max_removed_items = 32'768;

  struct Removal {
    /// The id of its run.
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
  /// The earlier runs and epochs that this history has taken in, oldest first. A run is noted as
  /// the mark of its last removal, and an epoch as its id with a count of 0.
  std::vector<disk::Mark> seen{};
  /// Where `removals` begins.
  disk::Mark base{};
  std::deque<Removal> removals{};

  [[nodiscard]] disk::Mark mark() const;
  /// For a node that has all but the last removal.
  [[nodiscard]] History last_step() const;
  /// The same history with an empty log. A node that is behind it drops all its blocks.
  [[nodiscard]] History without_log() const { return {epoch, seen, mark(), {}}; }

  /// Whether it has taken in every reset and removal of the other.
  [[nodiscard]] bool includes(const History& other) const;

  /// Ids are random, and never 0.
  void begin_epoch(std::uint64_t id);
  void remove(Removal removal);

  /// The leader takes in what a node knows, so that no removal or reset of either side is lost. It
  /// may need the id for a new epoch or run. Returns whether it has changed, so that every other
  /// node must follow too.
  bool merge(const History& other, std::uint64_t id);

  /// Whether a history can be followed: epochs only rise.
  [[nodiscard]] bool precedes(const History& leaders) const {
    return leaders.epoch == epoch || leaders.epoch.counter > epoch.counter;
  }
  Catchup follow(const History& leaders);

 private:
  [[nodiscard]] bool includes(const disk::Epoch& other) const;
  [[nodiscard]] bool includes(const disk::Mark& other) const;
  /// Whether the log has this point, so that the removals after it can be replayed.
  [[nodiscard]] bool log_contains(const disk::Mark& other) const;
  /// The items of the removals that `other` lacks. Nothing if the log does not have them all.
  [[nodiscard]] std::optional<std::vector<Item>> missed_by(const History& other) const;

  /// Takes over the earlier removals of a log that leads up to this one.
  void lengthen_log(const History& other);
  void trim_log();
  void note(const disk::Mark& point);
  void note_all(const History& other);
};

}  // namespace kvactor::core::cluster
