#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "core/admission/deadlines.hpp"
#include "core/devices/direct_read.hpp"

namespace kvactor::core {

/// Gives one GPU's direct reads a reader and a range of staging each, most urgent first.
///
/// A read cannot be cancelled, so its reader and its range stay taken until it returns. While one
/// is overdue the queue is stalled, and its owner sends every load another way.
class DirectQueue {
 public:
  /// A transfer's id, and which of its windows.
  using Id = std::pair<std::uint64_t, std::uint64_t>;

  struct Start {
    Id id;
    std::uint32_t reader = 0;
    std::uint64_t staging_offset = 0;
  };

  explicit DirectQueue(const DirectSettings& settings);

  /// Requires whole pages, no more than staging has.
  void push(Id id, Time deadline, std::uint64_t size_bytes, std::size_t parts);
  /// Takes a read out of the queue, unless it has started.
  void withdraw(Id id);

  /// The most urgent read, if there is a reader and room for it. Smaller ones never overtake it.
  std::optional<Start> start_next(Time now);
  /// The reader is free. Its range is not, until `release`.
  void read_ended(std::uint32_t reader) { overdue_at_[reader].reset(); }
  void release(std::uint64_t staging_offset) { taken_.erase(staging_offset); }

  /// When the queue stalls, or has stalled, unless a read ends.
  [[nodiscard]] std::optional<Time> stalls_at() const;
  /// Nothing waits, and no staging is taken.
  [[nodiscard]] bool is_idle() const { return waiting_.empty() && taken_.empty(); }

 private:
  struct Waiting {
    Time deadline;
    std::uint64_t size_bytes = 0;
    Duration timeout;
  };

  [[nodiscard]] std::optional<std::uint64_t> find_room(std::uint64_t size_bytes) const;

  std::uint64_t staging_bytes_;
  std::map<Id, Waiting> waiting_;
  std::set<std::pair<Time, Id>> by_urgency_;
  /// Sizes, by offset.
  std::map<std::uint64_t, std::uint64_t> taken_;
  /// For each reader that is busy.
  std::vector<std::optional<Time>> overdue_at_;
};

}  // namespace kvactor::core
