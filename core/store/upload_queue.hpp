#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/admission/deadlines.hpp"
#include "core/store/index.hpp"

namespace kvactor::core::store {

/// The parts of one cache that are to be uploaded, in the order of their saves, so that a prefix
/// lies in one stretch of an object. It holds names alone: a part may be evicted before its turn.
class UploadQueue {
 public:
  /// Further parts are dropped.
  static constexpr std::size_t max_parts = 1'048'576;
  /// A part that was not saved here just now is probably on its way from another node. It is
  /// uploaded only if the store still lacks it after this time, or at a flush.
  static constexpr Duration time_for_others = std::chrono::seconds(10);

  /// Uploads are numbered from 1, in the order in which they are queued.
  using Sequence = std::uint64_t;

  struct Upload {
    PartKey part;
    Sequence sequence = 0;
    /// The node's position when the part was saved, if it was saved here. Only the loss of such a
    /// part counts as a dropped upload.
    std::optional<Position> saved_at;
  };

  /// Queues the items that the store lacks. Returns how many new ones found no room.
  std::size_t offer(std::span<const Item> items, bool are_new, Index& index, Position position,
                    Time now);
  /// Queues the parts whose time for others is over by then.
  void promote(Time until);
  [[nodiscard]] std::optional<Time> next_promotion() const;

  /// The next part that the store still lacks, or null.
  const Upload* front(Index& index);
  /// Takes the part that `front` has given. `finish` must follow.
  Upload take();
  /// The upload is written, or given up.
  void finish(const Upload& upload);

  [[nodiscard]] Sequence last_sequence() const { return last_sequence_; }
  [[nodiscard]] bool has_queued(Sequence up_to) const {
    return !queued_.empty() && queued_.front().sequence <= up_to;
  }
  [[nodiscard]] bool has_finished(Sequence up_to) const {
    return !has_queued(up_to) && (taken_.empty() || *taken_.begin() > up_to);
  }
  /// Queued, or taken and not finished.
  [[nodiscard]] std::size_t backlog() const { return queued_.size() + taken_.size(); }

 private:
  struct State {
    /// 0 while the part is left to others.
    Sequence sequence = 0;
    bool is_taken = false;
  };

  void enqueue(const PartKey& part, std::optional<Position> saved_at);

  absl::flat_hash_map<PartKey, State> states_;
  std::deque<std::pair<Time, PartKey>> left_to_others_;
  std::deque<Upload> queued_;
  std::set<Sequence> taken_;
  Sequence last_sequence_ = 0;
};

}  // namespace kvactor::core::store
