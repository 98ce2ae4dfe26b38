#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/cluster/node.hpp"
#include "core/model/item.hpp"

namespace kvactor::core {

/// Something that a pool's eviction policy should hear of.
struct Use {
  enum class Kind : std::uint8_t {
    match,    ///< A match has found the items, so they are about to be used.
    load,     ///< A load has copied them.
    request,  ///< They are the whole chain of a request whose blocks have been saved.
  };

  Kind kind = Kind::match;
  CacheId cache = 0;
  std::span<const Item> items;
  /// For a request: how many of its leading blocks were stored before.
  std::size_t known_blocks = 0;
  /// The other node whose pool has the items, or 0 for this node's own, and for a request.
  cluster::NodeId holder = 0;
  /// For a request: the caller's hint, if it gave one.
  std::optional<bool> reuse{};
};

/// Collects uses in the order in which they happened, so that a call need not send a message for
/// each. Any thread may add to it, and an actor takes them in batches.
class UseLog {
 public:
  /// Uses are dropped while the log weighs `most`. A use weighs its items, plus a fixed cost.
  explicit UseLog(std::size_t most) : most_(most) {}

  /// Copies the use. Returns true if the caller must arrange for a `drain`. That is so once in each
  /// batch, when the log weighs more than `wake_above`.
  bool add(const Use& use, std::size_t wake_above = 0) {
    const std::lock_guard lock(mutex_);
    if (batch_.weight() < most_) {
      const std::size_t first_item = batch_.items.size();
      batch_.items.insert(batch_.items.end(), use.items.begin(), use.items.end());
      batch_.uses.emplace_back(use, first_item);
    }
    return batch_.weight() > wake_above && !std::exchange(has_woken_, true);
  }

  /// Visits the uses that have been added, oldest first, and forgets them.
  void drain(absl::FunctionRef<void(const Use&)> visit) {
    std::unique_lock lock(mutex_);
    has_woken_ = false;
    if (batch_.uses.empty()) return;
    Batch taken = std::exchange(batch_, std::exchange(spare_, {}));
    lock.unlock();
    for (auto& [use, first_item] : taken.uses) {
      use.items = std::span(taken.items).subspan(first_item, use.items.size());
      visit(use);
    }
    taken.uses.clear();
    taken.items.clear();
    lock.lock();
    spare_ = std::move(taken);
  }

 private:
  struct Batch {
    static constexpr std::size_t fixed_weight = 64;

    [[nodiscard]] std::size_t weight() const { return items.size() + fixed_weight * uses.size(); }

    /// Each with the position of its items in `items`.
    std::vector<std::pair<Use, std::size_t>> uses;
    std::vector<Item> items;
  };

  const std::size_t most_;
  std::mutex mutex_;
  Batch batch_;
  /// Its memory is used again. Fresh memory for each use would cost a match more than its lookups.
  Batch spare_;
  bool has_woken_ = false;
};

}  // namespace kvactor::core
