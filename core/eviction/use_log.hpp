#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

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
  std::vector<Item> items;
  /// For a request: how many of its leading blocks were stored before.
  std::size_t known_blocks = 0;
  /// The neighbour whose pool has the items, or 0 for the node's own.
  cluster::NodeId holder = 0;
};

/// Collects uses in the order in which they happened, so that a call need not send a message for
/// each. Any thread may add to it, and an actor takes them in batches.
class UseLog {
 public:
  /// Uses are dropped while the log weighs `most`. A use weighs its items, plus a fixed cost.
  explicit UseLog(std::size_t most) : most_(most) {}

  /// Returns true if the caller must arrange for a `take`. That is so once in each batch, when the
  /// log weighs more than `wake_above`.
  bool add(Use use, std::size_t wake_above = 0) {
    constexpr std::size_t fixed_weight = 64;
    const std::lock_guard lock(mutex_);
    if (weight_ < most_) {
      weight_ += use.items.size() + fixed_weight;
      uses_.push_back(std::move(use));
    }
    return weight_ > wake_above && !std::exchange(has_woken_, true);
  }

  std::vector<Use> take() {
    const std::lock_guard lock(mutex_);
    weight_ = 0;
    has_woken_ = false;
    return std::exchange(uses_, {});
  }

 private:
  const std::size_t most_;
  std::mutex mutex_;
  std::vector<Use> uses_;
  std::size_t weight_ = 0;
  bool has_woken_ = false;
};

}  // namespace kvactor::core
