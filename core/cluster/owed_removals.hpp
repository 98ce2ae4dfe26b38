#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "core/model/item.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core::cluster {

/// A node's own removals and resets that no leader has confirmed: those that are on their way to
/// one, and those that the node applied without a leader and must send to the next. If the latter
/// become too many, one reset replaces them.
class OwedRemovals {
 public:
  using Id = std::uint64_t;

  [[nodiscard]] bool is_empty() const { return !has_unsent() && sent_.empty(); }
  [[nodiscard]] bool has_unsent() const { return !items_.empty() || owes_reset_; }

  /// Notes a request to the leader until it is answered. No items stand for a reset.
  Id sent(std::span<const Item> items) {
    sent_[++last_id_].assign(items.begin(), items.end());
    return last_id_;
  }
  void answered(Id id) { sent_.erase(id); }

  /// For each item, whether any of the removals or resets covers it, or it is among `others`.
  [[nodiscard]] std::vector<bool> covers(std::span<const Item> items,
                                         std::span<const Item> others = {}) const {
    using Name = std::tuple<std::uint64_t, std::uint64_t, std::uint32_t>;
    const auto name_of = [](const Item& item) {
      return Name(item.key.high, item.key.low, item.part);
    };
    absl::flat_hash_set<Name> spared;
    for (const Item& item : items) spared.insert(name_of(item));
    for (const Item& item : others) spared.erase(name_of(item));
    if (owes_reset_) spared.clear();
    for (const Item& item : items_) spared.erase(name_of(item));
    for (const auto& [id, removed] : sent_) {
      if (removed.empty()) spared.clear();
      for (const Item& item : removed) spared.erase(name_of(item));
    }
    std::vector<bool> covered;
    covered.reserve(items.size());
    for (const Item& item : items) covered.push_back(!spared.contains(name_of(item)));
    return covered;
  }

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
  std::map<Id, std::vector<Item>> sent_;
  Id last_id_ = 0;
};

}  // namespace kvactor::core::cluster
