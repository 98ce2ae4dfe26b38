#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "core/index/directory.hpp"

namespace kvactor::core::cluster {

/// Tells one leader what a node holds of one cache: every change in order, and in the gaps between
/// them an inventory. One batch is on its way at a time, so a busy leader gets fewer and longer
/// ones.
class Announcer {
 public:
  struct Batch {
    /// From 0.
    std::uint64_t sequence = 0;
    std::vector<Change> changes;
  };

  explicit Announcer(Directory& directory);
  Announcer(const Announcer&) = delete;
  Announcer& operator=(const Announcer&) = delete;
  ~Announcer();

  /// Nothing if there is nothing to say, or the last batch has not been heard.
  std::optional<Batch> next(bool with_inventory);
  void acknowledge();

  /// The directory has been cleared, and the leader's too.
  void forget();

  /// Counts the changes so far.
  [[nodiscard]] std::uint64_t position() const { return sent_ + backlog_.size(); }
  [[nodiscard]] bool is_acknowledged(std::uint64_t position) const {
    return acknowledged_ >= position;
  }
  [[nodiscard]] bool is_inventory_acknowledged() const { return is_inventory_acknowledged_; }
  /// Then it is better to start again, with a new inventory.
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
