#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <limits>
#include <vector>

#include "core/eviction/adaptive/kind.hpp"
#include "core/eviction/policy.hpp"

namespace kvactor::core::adaptive {

using RunId = std::uint32_t;
inline constexpr RunId no_run = std::numeric_limits<RunId>::max();

/// Orders the pool's entries for eviction. A run is the entries of one kind that were last used
/// together. It starts with its deepest block, since a block is useless without those before it.
/// Each kind has a queue of runs for each hint, from the oldest to the newest.
class Runs {
 public:
  struct Run {
    Clock used = 0;
    EntryId first = no_entry;
    EntryId last = no_entry;
    RunId older = no_run;
    RunId newer = no_run;
    /// Orders the runs of one request: the deepest has the lowest.
    std::uint32_t rank = 0;
    Kind kind = unclassified;
    HintId hint = no_hint;
    /// Whether the run's request hit any of its entries.
    bool matched = false;
  };
  struct Queue {
    RunId oldest = no_run;
    RunId newest = no_run;
  };
  using Queues = std::vector<Queue>;

  [[nodiscard]] const Run& operator[](RunId id) const { return runs_[id]; }
  [[nodiscard]] const Run& run_of(EntryId entry) const { return runs_[links_[entry].run]; }
  [[nodiscard]] const Queues& queues() const { return queues_; }
  /// The entry after this one in its run, or `no_entry`.
  [[nodiscard]] EntryId next(EntryId entry) const { return links_[entry].next; }

  /// Requires that the entry is in no run, and that `now` never falls.
  void append(EntryId entry, Kind kind, HintId hint, Clock now, bool matched);
  void remove(EntryId entry);

 private:
  struct Link {
    EntryId previous = no_entry;
    EntryId next = no_entry;
    RunId run = no_run;
  };

  Queue& queue_of(Kind kind, HintId hint);
  RunId open(Kind kind, HintId hint, Clock now);
  void close(RunId id);

  /// Deques grow without moving their elements. Unused runs form a free list through `newer`.
  std::deque<Link> links_;
  std::deque<Run> runs_;
  RunId unused_ = no_run;
  Queues queues_;
  Clock ranked_at_ = 0;
  std::uint32_t next_rank_ = 0;
};

}  // namespace kvactor::core::adaptive
