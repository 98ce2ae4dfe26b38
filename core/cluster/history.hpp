#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "core/disk/format.hpp"
#include "core/model/item.hpp"

namespace kvactor::core::cluster {

/// A log of one cache's resets and latest removals. Every node keeps a copy, so that whoever leads
/// can tell what a returning node has missed. Where that cannot be told, the node drops its blocks.
///
/// The removals that one leader adds in a row are a run, and share a random id. A mark (a count of
/// removals, and a run's id) therefore names a point in one run. A history that has seen that run
/// up to the mark, or further, includes everything before the mark, even after those removals have
/// been trimmed from its log.
struct History {
  static constexpr std::size_t max_seen = 256;
  static constexpr std::size_t max_removals = 1024;
  static constexpr std::size_t max_removed_items = 32'768;

  struct Removal {
    /// The id of its run.
    std::uint64_t id = 0;
    std::vector<Item> items;
  };

  /// What a node must do to its blocks in order to catch up with the leader.
  struct Catchup {
    bool resets = false;
    /// The node is further behind than the log reaches, so it drops all blocks but keeps its epoch.
    bool purges = false;
    std::vector<Item> removed;
  };

  disk::Epoch epoch;
  /// The earlier runs and epochs that this history includes, oldest first. A run is noted as the
  /// mark of its last removal, and an epoch as its id with a count of 0.
  std::vector<disk::Mark> seen{};
  /// The mark at which `removals` begins.
  disk::Mark base{};
  std::deque<Removal> removals{};
  /// The store's markers up to here are among these resets and removals.
  disk::Mark store_position{};

  [[nodiscard]] disk::Mark mark() const;
  /// A history with only the last removal, for a node that has all the earlier ones.
  [[nodiscard]] History last_step() const;
  /// The same history with an empty log. A node that is behind it drops all its blocks.
  [[nodiscard]] History without_log() const { return {epoch, seen, mark(), {}, store_position}; }

  /// Whether this history includes every reset and removal up to that position.
  [[nodiscard]] bool includes(const disk::Epoch& other, const disk::Mark& point) const {
    return includes(other) && includes(point);
  }
  /// Whether this history includes every reset and removal of `other`.
  [[nodiscard]] bool includes(const History& other) const;

  /// Whether an epoch with this id has begun, as far as the history remembers.
  [[nodiscard]] bool has_had_epoch(std::uint64_t id) const;

  /// The items of the removals after that mark. Nothing if the log does not have them all.
  [[nodiscard]] std::optional<std::vector<Item>> removed_since(const disk::Mark& point) const;

  /// Records a reset. Epoch and run ids are random, and never 0.
  void begin_epoch(std::uint64_t id);
  void remove(Removal removal);

  /// Merges a node's history into the leader's, so that no removal or reset of either side is lost.
  /// `id` is used if that needs a new epoch or run. Returns whether this history has changed, in
  /// which case every other node must follow it too.
  bool merge(const History& other, std::uint64_t id);

  /// Whether this history can follow the leader's. It cannot go back to an earlier epoch.
  [[nodiscard]] bool precedes(const History& leaders) const {
    return leaders.epoch == epoch || leaders.epoch.counter > epoch.counter;
  }
  Catchup follow(const History& leaders);

 private:
  [[nodiscard]] bool includes(const disk::Epoch& other) const;
  bool merge_removals(const History& other, std::uint64_t id);
  [[nodiscard]] bool includes(const disk::Mark& other) const;
  /// Whether the log has this point, so that the removals after it can be replayed.
  [[nodiscard]] bool log_contains(const disk::Mark& other) const;
  /// The items of the removals that `other` lacks. Nothing if the log does not have them all.
  [[nodiscard]] std::optional<std::vector<Item>> missed_by(const History& other) const;

  /// Prepends the earlier removals of `other`, if its log leads up to this one.
  void lengthen_log(const History& other);
  void trim_log();
  void note(const disk::Mark& point);
  void note_all(const History& other);
};

}  // namespace kvactor::core::cluster
