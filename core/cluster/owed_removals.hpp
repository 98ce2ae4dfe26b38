#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "core/model/item.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core::cluster {

/// The removals that a node applied while it had no leader, and must send to the next one. If they
/// become too many, one reset replaces them.
class OwedRemovals {
 public:
  [[nodiscard]] bool is_empty() const { return items_.empty() && !owes_reset_; }

  void add(std::span<const Item> items) {
    if (owes_reset_ || items_.size() + items.size() > max_keys) return add_reset();
    items_.insert(items_.end(), items.begin(), items.end());
  }

  void add_reset() {
    items_.clear();
    owes_reset_ = true;
  }

  /// Removes and returns the items for one request. An empty result means that a reset is owed.
  std::vector<Item> take() {
    owes_reset_ = false;
    std::vector<Item> batch;
    for (; !items_.empty() && batch.size() < batch_items; items_.pop_front()) {
      batch.push_back(items_.front());
      batch.back().block = static_cast<std::uint32_t>(batch.size() - 1);
    }
    return batch;
  }

 private:
  std::deque<Item> items_;
  bool owes_reset_ = false;
};

}  // namespace kvactor::core::cluster
