#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/model/limits.hpp"
#include "core/store/removal_log.hpp"

namespace kvactor::core::store {

/// The removals and resets of one cache for which this node has yet to write a marker. They stay
/// after their calls have failed, so that the store follows once it is back.
class OwedMarkers {
 public:
  /// They are numbered from 1.
  using Sequence = std::uint64_t;

  /// What one marker can stand for. No items stand for a reset.
  struct Batch {
    Sequence last = 0;
    std::vector<Item> items{};
  };

  [[nodiscard]] bool is_empty() const { return owed_.empty(); }
  [[nodiscard]] bool has_room(std::size_t items) const {
    return items == 0 || items_ + items <= RemovalLog::max_removed_items;
  }
  [[nodiscard]] bool is_written(Sequence sequence) const { return sequence <= written_; }
  [[nodiscard]] bool covers(const Item& item) const {
    return !is_written(last_reset_) || last_removal_.contains(PartKey(item));
  }

  /// No items stand for a reset, which takes the place of everything before it.
  Sequence add(std::span<const Item> items) {
    ++last_;
    if (items.empty()) {
      last_reset_ = last_;
      owed_.clear();
      last_removal_.clear();
      items_ = 0;
    }
    for (const Item& item : items) last_removal_[PartKey(item)] = last_;
    items_ += items.size();
    owed_.push_back({last_, {items.begin(), items.end()}});
    return last_;
  }

  /// Requires that something is owed.
  [[nodiscard]] Batch next() const {
    if (!is_written(last_reset_)) return {last_};
    Batch batch;
    for (const Batch& each : owed_) {
      if (batch.items.size() + each.items.size() > batch_items) break;
      batch.last = each.last;
      batch.items.insert(batch.items.end(), each.items.begin(), each.items.end());
    }
    return batch;
  }

  /// The marker for a batch is durable.
  void written(Sequence last) {
    for (written_ = last; !owed_.empty() && owed_.front().last <= last; owed_.pop_front()) {
      items_ -= owed_.front().items.size();
      for (const Item& item : owed_.front().items) {
        const auto found = last_removal_.find(PartKey(item));
        if (found != last_removal_.end() && found->second <= last) last_removal_.erase(found);
      }
    }
  }

 private:
  std::deque<Batch> owed_;
  std::size_t items_ = 0;
  absl::flat_hash_map<PartKey, Sequence> last_removal_;
  Sequence last_ = 0;
  Sequence last_reset_ = 0;
  Sequence written_ = 0;
};

}  // namespace kvactor::core::store
