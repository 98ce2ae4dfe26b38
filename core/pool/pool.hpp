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

#include "core/pool/grant.hpp"
#include "core/pool/inventory.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// Who gets the pool's room. Loads and writes hold slots through leases, and eviction takes what
/// the policy offers, apart from what is leased and the writer's own chain.
class Store {
 public:
  /// A write's request for slots.
  struct Demand {
    LeaseId lease = 0;
    CacheId cache = 0;
    /// The save, or the write session, that the chain belongs to.
    OperationId claimant = 0;
    /// A session keeps its slots until its caller finishes, so sessions get only a share of them.
    bool for_session = false;
    std::vector<Item> items;
  };

  enum class Verdict : std::uint8_t {
    granted,   ///< Slots for the leading blocks, at least one.
    again,     ///< Room is being made, a little at a time.
    wait,      ///< Others hold the room.
    busy,      ///< Others hold the room, and this writer must not wait, since it holds some too.
    no_space,  ///< The writer's own blocks take all that it can have.
  };

  struct Usage {
    std::size_t entries = 0;
    std::size_t leases = 0;
    std::size_t free_slabs = 0;
    std::size_t slabs = 0;
    /// Since the start.
    std::uint64_t evictions = 0;
  };

  /// A slower tier that keeps copies of the pool's parts.
  class Backing {
   public:
    virtual ~Backing() = default;

    /// A write has stored the entry.
    virtual void stored(EntryId id) = 0;
    /// A load or a request has named these. `no_entry` stands for a part that is not in the pool.
    virtual void used(std::span<const EntryId> entries) = 0;
    virtual bool holds(EntryId id) = 0;
    /// Whether the entry must stay for now. It may be moved.
    [[nodiscard]] virtual bool shields(EntryId id) const = 0;
    /// The entry is about to be evicted. Returns `holds`.
    virtual bool evicting(EntryId id) = 0;
    /// Whether it has pinned or shielded entries, which it will let go of by itself.
    [[nodiscard]] virtual bool is_busy() const = 0;
  };

  using Evicted = std::map<CacheId, std::vector<Written>>;

  Store(std::span<std::byte> memory, std::unique_ptr<Policy> policy,
        std::optional<std::uint64_t> max_blocks);

  void add_cache(CacheId cache, std::span<const std::uint64_t> part_bytes,
                 std::uint64_t epoch = 0) {
    inventory_.add_cache(cache, part_bytes, epoch);
  }
  [[nodiscard]] std::uint64_t epoch(CacheId cache) const { return inventory_.epoch(cache); }

  /// Leases the blocks whose items are all here.
  Grant pin(LeaseId id, CacheId cache, std::span<const Item> items);

  /// Leases fresh slots for a window of the demand.
  Verdict allocate(const Demand& demand, Grant& grant);

  /// A session's lease has been filled, and may wait long for its finish. From now on its slots can
  /// be moved, or a few of them in every slab would shut other size classes out.
  void park(LeaseId lease);

  /// Ends a write's lease. Stores the items whose code is `ok`, or changes it to the reason not to.
  void publish(LeaseId lease, WriteId write, std::span<Code> codes);

  /// Ends any lease. For each item of a load: `ok`, or `voided` if it was removed meanwhile.
  std::vector<Code> release(LeaseId lease);

  /// See `Policy::protect`. The save `claimant`, if any, will not evict these.
  void protect(CacheId cache, std::span<const Item> chain, OperationId claimant = 0);
  /// See `Policy::hear`.
  void record_request(CacheId cache, std::span<const Item> chain, std::size_t known_blocks);

  void remove(CacheId cache, std::span<const Item> items);
  void reset(CacheId cache, std::uint64_t epoch) { inventory_.reset(cache, epoch); }
  [[nodiscard]] bool needs_sweep() const { return inventory_.needs_sweep(); }
  void sweep() { inventory_.sweep(); }

  /// What the node has lost since the last call. The directories must hear of it.
  Evicted take_evicted() { return std::exchange(evicted_, {}); }

  [[nodiscard]] Usage usage() const;

  // For the backing.

  void set_backing(Backing* backing) { backing_ = backing; }
  [[nodiscard]] Inventory& inventory() { return inventory_; }
  [[nodiscard]] std::optional<std::uint64_t> max_blocks() const { return max_blocks_; }
  /// `allocate` without a lease: the entries are the caller's to store and unpin.
  Verdict take(const Demand& demand, std::vector<EntryId>& entries);
  /// `pin` for entries that are pinned already. The lease takes those pins over.
  Grant lend(LeaseId id, std::vector<Item> items, std::vector<EntryId> entries);
  /// Evicts what is past `max_blocks`, which parts on their way to or from the backing may be.
  void trim(OperationId claimant = 0);
  /// The backing has lost a part that is not in the pool.
  void report_lost(CacheId cache, const Written& part) { evicted_[cache].push_back(part); }

 private:
  struct Lease {
    std::vector<EntryId> entries;
    OperationId claimant = 0;
    std::uint64_t session_bytes = 0;
    bool parked = false;
  };
  class Window;

  /// How a round of eviction ended.
  struct Round {
    bool out_of_time = false;
    /// What was passed over for being in the claimant's chain.
    std::uint64_t own_bytes = 0;
  };

  [[nodiscard]] bool is_claimed(EntryId id, OperationId claimant) const;
  [[nodiscard]] bool is_in_use(EntryId id) const;
  void evict(EntryId id);
  Round evict_until(OperationId claimant, absl::FunctionRef<bool()> done);
  [[nodiscard]] std::uint64_t excess_blocks() const;
  [[nodiscard]] Verdict refusal(const Demand& demand, const Round& round) const;
  [[nodiscard]] std::uint64_t session_share() const;
  [[nodiscard]] std::uint64_t session_room(std::uint64_t block_bytes) const;
  Grant grant_of(LeaseId id, std::vector<Item> items, Lease lease);
  std::optional<Lease> end(LeaseId lease);

  Inventory inventory_;
  std::optional<std::uint64_t> max_blocks_;
  Backing* backing_ = nullptr;
  absl::flat_hash_map<LeaseId, Lease> leases_;
  absl::flat_hash_map<OperationId, std::uint64_t> bytes_by_session_;
  std::uint64_t session_bytes_ = 0;
  Evicted evicted_;
  std::uint64_t evictions_ = 0;
};

}  // namespace kvactor::core
