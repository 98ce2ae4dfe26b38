#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "core/pool/budget.hpp"
#include "core/pool/grant.hpp"
#include "core/pool/inventory.hpp"
#include "core/pool/overflow.hpp"
#include "core/pool/share.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// The memory tier. Loads and writes hold its slots through leases. To make room it evicts what the
/// policy offers, apart from leased parts and the chain of the write that needs the room. Spare
/// parts go first, and retained ones last.
class Pool {
 public:
  enum class Verdict : std::uint8_t {
    granted,   ///< The leading blocks have slots, at least one block.
    again,     ///< Making room takes more calls. Ask again after other work has had a turn.
    wait,      ///< Others hold the room. Ask again when a lease ends.
    busy,      ///< Others hold the room, and this writer must not wait, since it holds some too.
    no_space,  ///< The writer's own blocks take all that it can have.
  };

  /// A slower tier that keeps copies of the pool's parts.
  class LowerTier {
   public:
    virtual ~LowerTier() = default;

    /// A write has stored the entry.
    virtual void on_stored(EntryId id) = 0;
    /// A load has used these entries, which are of one cache.
    virtual void on_loaded(std::span<const EntryId> entries) = 0;
    /// A write begins, whose chain has these. `no_entry` stands for a part that is not in the pool.
    virtual void on_claimed(std::span<const EntryId> entries) = 0;
    /// See `Policy::record_request`.
    virtual void on_request(const Request& request) = 0;
    /// The entry is about to be evicted. Returns whether the tier has a copy.
    virtual bool on_evict(EntryId id) = 0;
    /// Whether the tier has a copy of the entry.
    virtual bool holds(EntryId id) = 0;
    /// Whether the entry must not be evicted yet. Its slots may still be moved.
    [[nodiscard]] virtual bool is_protected(EntryId id) const = 0;
    /// Whether the tier has pinned or protected entries, which it will release by itself.
    [[nodiscard]] virtual bool is_busy() const = 0;
  };

  using Evicted = std::map<CacheId, std::vector<Written>>;

  Pool(std::span<std::byte> memory, std::unique_ptr<Policy> policy,
       std::optional<std::uint64_t> max_blocks, IndexMemory* index_memory = nullptr);

  void add_cache(CacheId cache, std::span<const std::uint64_t> part_bytes,
                 std::uint64_t epoch = 0) {
    inventory_.add_cache(cache, part_bytes, epoch);
  }
  [[nodiscard]] std::uint64_t epoch(CacheId cache) const { return inventory_.epoch(cache); }

  /// Leases the blocks whose items are all in the pool. The policy hears only of a use.
  Grant pin(LeaseId id, CacheId cache, std::span<const Item> items, bool is_use = true);

  /// Leases fresh slots for the leading blocks of the request, up to one window.
  Verdict allocate(const SlotRequest& request, Grant& grant);

  /// Makes the slots of a session's lease movable once they are filled. A session may stay open for
  /// long, and a few pinned slots in every slab would shut other size classes out.
  void park(LeaseId lease);

  /// Ends a write's lease, and stores the items whose code is `ok`. If an item cannot be stored,
  /// its code is changed to the reason. A part that is not a copy of an earlier one is dated `now`.
  void publish(LeaseId lease, WriteId write, std::span<Code> codes, WallTime now = {});

  /// For each part under a lease, its checksums if they are known.
  [[nodiscard]] std::vector<Checksums> checksums(LeaseId lease) const;
  /// Keeps those that are complete, one for each part. It does nothing once the lease has ended.
  void keep_checksums(LeaseId lease, std::vector<Checksums> checksums);
  /// For each part under a lease, when it was first saved and for whom.
  [[nodiscard]] std::vector<Origin> origins(LeaseId lease) const;
  /// Says that the parts under a write's lease are copies, with one origin for each. It does
  /// nothing once the lease has ended.
  void keep_origins(LeaseId lease, std::span<const Origin> origins);

  /// Ends any lease. For each item of a load: `ok`, or `voided` if it was removed meanwhile.
  std::vector<Code> release(LeaseId lease);

  /// Tells the policy that the chain is about to be used. The write `claimant`, if there is one,
  /// will not evict it.
  void protect(CacheId cache, std::span<const Item> chain, OperationId claimant = 0);
  /// Tells the policy and the lower tier of a load that has done without a lease.
  void record_load(CacheId cache, std::span<const Item> items);
  /// Tells the policy and the lower tier of a request whose blocks have been saved.
  void record_request(CacheId cache, std::span<const Item> chain, std::size_t known_blocks,
                      std::optional<bool> reuse = {});

  /// Retains the items until `expiry`, within the budget. Returns `ok` for each item that is in the
  /// pool, or `miss`. See `Retention`.
  std::vector<Code> retain(CacheId cache, std::span<const Item> items, RetainerId retainer,
                           Time expiry, Time now);
  /// Ends that retainer's retention of the items. The codes are those of `retain`.
  std::vector<Code> end_retention(CacheId cache, std::span<const Item> items, RetainerId retainer,
                                  Time now);
  [[nodiscard]] Retention& retention() { return inventory_.policy(); }

  void remove(CacheId cache, std::span<const Item> items);
  /// See `Inventory::reset`.
  void reset(CacheId cache, std::uint64_t epoch) { inventory_.reset(cache, epoch); }
  [[nodiscard]] bool needs_sweep() const { return inventory_.needs_sweep(); }
  void sweep() { inventory_.sweep(); }
  /// Whether `enforce_max_blocks` has stopped to let other work run, and must be called again.
  [[nodiscard]] bool needs_trim() const { return needs_trim_; }

  /// The parts that the node has lost since the last call. Their directories must be told.
  Evicted take_evicted() { return std::exchange(evicted_, {}); }

  [[nodiscard]] PoolUsage usage() const;
  [[nodiscard]] Overflow& overflow() { return overflow_; }

  // The rest is for the lower tier.

  void set_lower_tier(LowerTier* lower_tier) { lower_tier_ = lower_tier; }
  [[nodiscard]] Inventory& inventory() { return inventory_; }
  [[nodiscard]] const Budget& budget() const { return budget_; }
  [[nodiscard]] std::optional<std::uint64_t> max_blocks() const { return max_blocks_; }
  /// Like `allocate`, but without a lease: the caller stores and unpins the entries.
  Verdict create_entries(const SlotRequest& request, std::vector<EntryId>& entries);
  /// Like `pin`, for entries that are pinned already. The lease takes those pins over.
  Grant lease_pinned(LeaseId id, std::vector<Item> items, std::vector<EntryId> entries);
  /// Evicts blocks until the pool is within `max_blocks`, or the rest are all in use. See
  /// `needs_trim`.
  void enforce_max_blocks(OperationId claimant = 0);
  /// The lower tier has lost a part that is not in the pool.
  void report_lost(CacheId cache, const Written& part);
  /// No tier has this write of the part any more, but one has another.
  void report_replaced(CacheId cache, const Written& part) { evicted_[cache].push_back(part); }

 private:
  struct Lease {
    std::vector<EntryId> entries;
    OperationId claimant = 0;
    /// Empty unless the lease is a session's.
    Share::Reservation session_share{};
    bool parked = false;
  };
  class Window;

  struct EvictionRound {
    /// The round stopped to let other work run, and more can be evicted.
    bool is_unfinished = false;
    /// The bytes that were passed over because they are in the claimant's chain.
    std::uint64_t own_bytes = 0;
  };

  [[nodiscard]] bool is_claimed(EntryId id, OperationId claimant) const;
  [[nodiscard]] bool is_in_use(EntryId id) const;
  void change_roles(std::span<const EntryId> entries, Role from, Role to);
  void reclaim(std::span<const EntryId> used);
  void evict(EntryId id);
  EvictionRound evict_until(OperationId claimant, absl::FunctionRef<bool()> done,
                            absl::FunctionRef<bool()> can_make_do);
  [[nodiscard]] std::uint64_t excess_blocks() const;
  [[nodiscard]] Verdict refusal(const SlotRequest& request, const EvictionRound& round) const;
  Grant grant_of(LeaseId id, std::vector<Item> items, Lease lease);
  std::optional<Lease> end(LeaseId lease);

  Inventory inventory_;
  Budget budget_;
  Share sessions_;
  std::optional<std::uint64_t> max_blocks_;
  Overflow overflow_;
  LowerTier* lower_tier_ = nullptr;
  absl::flat_hash_map<LeaseId, Lease> leases_;
  Evicted evicted_;
  std::uint64_t evictions_ = 0;
  bool needs_trim_ = false;
};

}  // namespace kvactor::core
