#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "core/index/directory.hpp"

namespace kvactor::core::cluster {

/// Produces the stream that tells one leader what a node holds of one cache: every change in order,
/// and an inventory of the directory in the room that the changes leave. Only one batch awaits
/// its acknowledgement at a time, so a busy leader gets fewer and longer batches. The directory
/// must outlive the announcer.
class Announcer {
 public:
  struct Batch {
    /// Counts the batches, from 0.
    std::uint64_t sequence = 0;
    std::vector<Change> changes;
    bool needs_reply = true;
  };

  explicit Announcer(Directory& directory);
  Announcer(const Announcer&) = delete;
  Announcer& operator=(const Announcer&) = delete;
  ~Announcer();

  /// Returns the next batch, or `nullopt` if there is nothing to send or the last batch has not
  /// been acknowledged.
  ///
  /// If nobody waits for the changes, their batch may need no reply, but never two in a row. The
  /// next batch's reply acknowledges both, so that one is sent even if it is empty.
  std::optional<Batch> next(bool with_inventory, bool is_awaited);
  void acknowledge();

  /// Drops the unsent changes. Call it when both this directory and the leader's have been cleared.
  void forget();

  /// The number of changes so far, sent or not.
  [[nodiscard]] std::uint64_t position() const { return sent_ + backlog_.size(); }
  [[nodiscard]] bool is_acknowledged(std::uint64_t position) const {
    return acknowledged_ >= position;
  }
  [[nodiscard]] bool is_inventory_acknowledged() const { return is_inventory_acknowledged_; }
  /// Whether so many changes are unsent that a new stream with a new inventory would be better.
  [[nodiscard]] bool is_far_behind() const { return backlog_.size() > max_backlog; }

 private:
  static constexpr std::size_t max_backlog = 1U << 20U;

  Directory& directory_;
  std::deque<Change> backlog_;
  std::optional<Cursor> inventory_{std::in_place};
  std::uint64_t sequence_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t acknowledged_ = 0;
  bool is_sending_ = false;
  bool is_inventory_acknowledged_ = false;
};

}  // namespace kvactor::core::cluster
