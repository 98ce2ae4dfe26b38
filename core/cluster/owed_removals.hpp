#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "core/model/item.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core::cluster {

/// The removals that a node has applied while no leader answered. It repeats them to the next one.
/// If they become too many, it owes a reset in their place.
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

  /// The items for one request, which are then no longer owed. None stands for the reset.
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
