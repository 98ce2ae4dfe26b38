#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/eviction/policy.hpp"
#include "core/index/hash_index.hpp"

namespace kvactor::core {

/// Decides what a full disk writes, and what it keeps of a region that it reclaims. One serves all
/// the disks of a node. docs/eviction.md describes the design.
///
/// A disk cannot evict single parts, so this runs a `Policy` on a model: a cache of the node's size
/// that holds only names. A part is **wanted** while the model has it. The model never hears what
/// the disks really hold, so their faults and restarts teach it nothing false.
class DiskPolicy {
 public:
  struct Room {
    std::uint64_t size_bytes = 0;
    std::uint64_t parts = 0;
  };

  explicit DiskPolicy(std::unique_ptr<Policy> policy) : policy_(std::move(policy)) {}

  /// Gives the room of all disks together, and what the pool holds.
  void set_room(Room disks, Room pool);

  /// In these two, `sizes` has the bytes that each item takes on a disk, or 0 if the node does not
  /// have it. A request returns how many of its leading items are worth a write: whole blocks.
  std::size_t record_request(CacheId cache, std::span<const Item> chain,
                             std::span<const std::uint32_t> sizes, std::optional<bool> reuse = {});
  void record_load(CacheId cache, std::span<const Item> items,
                   std::span<const std::uint32_t> sizes);
  void remove(CacheId cache, std::span<const Item> items);
  /// See `Policy::forget_cache`.
  void forget_cache(CacheId cache) { policy_->forget_cache(cache); }

  /// Whether the part's record should be written again before its region is dropped.
  [[nodiscard]] bool should_keep(CacheId cache, const Item& item) const;
  /// Says that the part's record is left to be dropped.
  void record_drop(CacheId cache, const Item& item);
  /// Says that a disk has moved on by a region of this size, which it has begun or passed over.
  void record_turn(std::uint64_t size_bytes);

  /// How many parts are wanted.
  [[nodiscard]] std::size_t parts() const { return parts_.size() - unused_.size(); }

 private:
  /// A lap is the time in which the disks move on by all their room. It stands still without saves.
  static constexpr std::uint32_t ticks_per_lap = 1U << 16U;

  struct Part {
    /// A collision can only spoil a decision.
    std::uint64_t fingerprint = 0;
    std::uint32_t size_bytes = 0;
    /// Equal for the parts of one block.
    std::uint32_t block = 0;
    std::uint32_t used_tick = 0;
    /// False if only a load has brought it into the model, so that the model would have missed it.
    bool was_requested = false;
  };

  [[nodiscard]] EntryId find(std::uint64_t fingerprint) const;
  [[nodiscard]] EntryId find(CacheId cache, const Item& item) const;
  void use(CacheId cache, std::span<const Item> items, std::span<const std::uint32_t> sizes);
  EntryId insert(std::uint64_t fingerprint, const Item& item, std::uint32_t size_bytes);
  void erase(EntryId id);
  void trim(std::size_t added_parts);

  std::unique_ptr<Policy> policy_;
  /// By the id that the policy knows it by. Deques grow without moving their elements.
  std::deque<Part> parts_;
  std::deque<EntryId> unused_;
  HashIndex index_ = HashIndex::sharded();
  std::uint64_t used_bytes_ = 0;
  Room limit_;
  std::uint64_t lap_bytes_ = 1;
  std::uint32_t tick_ = 0;
  /// The mean worth of the parts that were dropped lately. Keeping a part drops one of those
  /// sooner.
  float dropped_worth_ = 0;
  /// What has been dropped since the last turn.
  double worth_sum_ = 0;
  std::uint64_t drops_ = 0;
  /// The entries of the items that are being recorded.
  std::vector<EntryId> entries_;
};

}  // namespace kvactor::core
