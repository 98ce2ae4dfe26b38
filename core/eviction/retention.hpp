#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>
#include <absl/container/inlined_vector.h>

#include "core/admission/deadlines.hpp"
#include "core/eviction/lru.hpp"
#include "core/eviction/policy.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core {

/// The digest of a retainer's name.
using RetainerId = std::uint64_t;

/// Wraps a policy, so that retained entries are offered for eviction after all others.
///
/// A retained entry stays in the policy's order until the policy offers it. Then it is set aside:
/// the policy takes it for evicted, so that no later search passes over it again. A use puts it
/// back. If its retention ends first, it is overdue, and is offered before the policy's entries.
///
/// The containers are trees, since a hash table of a million entries would stall the pool to grow.
class Retention final : public Policy {
 public:
  /// So many retainers of one entry are told apart. With one more, the retention that ends soonest
  /// can no longer be released, and lasts until its time is up.
  static constexpr std::size_t max_retainers = 4;
  /// A search stops after this many, so that other requests do not wait long behind it.
  static constexpr std::size_t set_asides_per_search = batch_items;

  /// What a search is to evict: single parts, or each entry with the rest of its block.
  enum class Unit : std::uint8_t { part, block };

  struct Limits {
    std::uint64_t bytes = 0;
    std::optional<std::uint64_t> blocks{};
  };

  /// What the limits and the order need to know of an entry.
  struct Part {
    std::uint64_t bytes = 0;
    /// Equal for the parts of one block.
    std::uint64_t block_digest = 0;
    /// The block's position in its chain.
    std::uint32_t depth = 0;
  };

  explicit Retention(std::unique_ptr<Policy> policy) : policy_(std::move(policy)) {}
  /// Call it before the first `retain`.
  void set_limits(Limits limits) { limits_ = limits; }

  /// Retains an inserted entry until `expiry`, unless that retainer does for longer already. A
  /// part that would exceed a limit is not retained, so no call ends another chain's retention.
  void retain(EntryId entry, const Part& part, RetainerId retainer, Time expiry, Time now);
  /// Release a chain from its tail, since overdue entries are evicted in the order of their
  /// release.
  void release(EntryId entry, RetainerId retainer, Time now);
  /// Ends up to `most` retentions whose time is up.
  void expire(Time now, std::size_t most);

  /// Offers the entries for eviction, the retained ones last: by expiry, and the deepest first.
  /// Returns false if it has stopped at `set_asides_per_search`. The next search goes on from
  /// there.
  [[nodiscard]] bool search(Unit unit, absl::FunctionRef<bool(EntryId)> visit);
  /// Sets the entry that is being offered aside as a companion of a retained part of its block.
  /// Searches for blocks skip it until it is used, or its block has no retained part any more.
  /// Requires a limit on blocks, and an entry that is not retained.
  void set_aside_with(EntryId entry, EntryId retained_part);

  [[nodiscard]] bool is_retained(EntryId entry) const {
    return !retained_.empty() && retained_.contains(entry);
  }
  [[nodiscard]] std::uint64_t retained_bytes() const { return bytes_; }
  /// Nothing if no entry is retained.
  [[nodiscard]] std::optional<Time> next_expiry() const {
    return order_.empty() ? std::nullopt : std::optional(std::get<Time>(*order_.begin()));
  }

  void insert(EntryId entry) override { policy_->insert(entry); }
  void erase(EntryId entry) override;
  void record_request(const Request& request) override;
  void protect(std::span<const EntryId> chain) override;
  void forget_cache(CacheId cache) override { policy_->forget_cache(cache); }
  /// A search for parts.
  void offer_victims(absl::FunctionRef<bool(EntryId)> visit) override;

 private:
  struct Hold {
    RetainerId retainer = 0;
    Time expiry;
  };
  struct Retained {
    [[nodiscard]] Time expiry() const;

    Part part;
    absl::InlinedVector<Hold, 1> holds{};
    /// The latest expiry of the holds that have found no room in `holds`.
    Time merged_expiry = Time::min();
  };
  struct Block {
    std::uint32_t retained_parts = 0;
    absl::InlinedVector<EntryId, 4> companions{};
  };
  /// An entry's expiry, its negated depth, and the entry.
  using Rank = std::tuple<Time, std::int64_t, EntryId>;

  static Rank rank_of(EntryId entry, const Retained& retained);
  [[nodiscard]] bool has_room_for(const Part& part) const;
  /// Requires a retained entry.
  void end(EntryId entry);
  void leave_block(std::uint64_t digest);
  /// Takes an entry that is aside and not retained out of the order that it waits in.
  void unlist(EntryId entry);
  /// Returns whether the entry was set aside.
  bool take_from_aside(EntryId entry);
  void put_back(std::span<const EntryId> chain);

  std::unique_ptr<Policy> policy_;
  Limits limits_;
  std::map<EntryId, Retained> retained_;
  std::set<Rank> order_;
  std::uint64_t bytes_ = 0;
  /// The blocks that have retained parts, by digest. Empty without a limit on blocks.
  absl::btree_map<std::uint64_t, Block> blocks_;
  /// The entries that the policy does not know. Each is retained, overdue or a companion.
  absl::btree_set<EntryId> aside_;
  Lru overdue_;
  Lru companions_;
  /// The digest of each companion's block.
  absl::btree_map<EntryId, std::uint64_t> block_of_companion_;
  std::size_t set_asides_in_search_ = 0;
};

}  // namespace kvactor::core
