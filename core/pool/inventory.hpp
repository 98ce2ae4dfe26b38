#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "core/eviction/lru.hpp"
#include "core/eviction/policy.hpp"
#include "core/eviction/retention.hpp"
#include "core/index/key_table.hpp"
#include "core/model/item.hpp"
#include "core/model/part_descriptor.hpp"
#include "core/pool/grant.hpp"
#include "core/pool/slab_allocator.hpp"
#include "core/shared_index/writer.hpp"

namespace kvactor::core {

/// The parts in a node's pool: which slots each has, how to find it, and who is using it.
///
/// An entry is first filling, then stored, then gone. Only a stored entry can be found or is known
/// to the policy. In any state its slots stay where they are until its last pin has ended.
class Inventory {
 public:
  enum class State : std::uint8_t { filling, stored, gone };

  struct Entry {
    Key key;
    /// See `PartDescriptor::owner`.
    WriteId owner = 0;
    absl::InlinedVector<SlabAllocator::Offset, 1> extents;
    std::uint32_t pins = 0;
    /// The low bits of the last write that has the entry in its chain, and so will not evict it.
    std::uint32_t claimant = 0;
    /// The low bits of the epoch that it was stored in.
    std::uint32_t epoch = 0;
    CacheId cache = 0;
    std::uint16_t part : 11 = 0;
    State state : 2 = State::gone;
    Role role : 3 = Role::own;
  };
  using Parts = absl::InlinedVector<EntryId, 8>;
  using Needs = absl::InlinedVector<SlabAllocator::Need, 2>;

  /// `blocks` works only with `count_blocks`, which costs a table for each cache of several parts.
  Inventory(std::span<std::byte> memory, std::unique_ptr<Policy> policy, bool count_blocks,
            IndexMemory* index_memory);

  /// Caches are numbered in the order in which they are added. The number of one that has no
  /// entries left may be given again.
  void add_cache(CacheId cache, std::span<const std::uint64_t> part_bytes, std::uint64_t epoch);

  [[nodiscard]] const SlabAllocator& allocator() const { return allocator_; }
  void set_stripes(NumaStripes stripes) { allocator_.set_stripes(std::move(stripes)); }
  /// The inventory lists its stored entries there. `Storage` adds caches, and the disk's parts.
  [[nodiscard]] shared_index::Writer& shared_index() { return shared_index_; }
  /// The policy that was given, within its `Retention`.
  [[nodiscard]] Retention& policy() { return policy_; }
  [[nodiscard]] const Entry& operator[](EntryId id) const { return entries_[id]; }
  [[nodiscard]] std::uint64_t epoch(CacheId cache) const { return caches_[cache].epoch; }
  [[nodiscard]] Fit fit(CacheId cache, std::uint32_t part) const;
  [[nodiscard]] std::uint64_t part_bytes(CacheId cache, std::uint32_t part) const {
    return caches_[cache].parts[part].bytes;
  }
  /// The size of the slots that such a part takes.
  [[nodiscard]] std::uint64_t slots_bytes(CacheId cache, std::uint32_t part) const;
  /// The same two sizes for an entry's part.
  [[nodiscard]] std::uint64_t part_bytes(EntryId id) const {
    return part_bytes(entries_[id].cache, entries_[id].part);
  }
  [[nodiscard]] std::uint64_t slots_bytes(EntryId id) const {
    return slots_bytes(entries_[id].cache, entries_[id].part);
  }
  /// Keys with at least one part stored, if they are counted.
  [[nodiscard]] std::uint64_t blocks() const { return blocks_; }
  /// Entries that have slots, in any state.
  [[nodiscard]] std::size_t entries() const { return entries_.size() - unused_.size(); }
  [[nodiscard]] std::size_t entries(CacheId cache) const { return caches_[cache].entries; }
  [[nodiscard]] std::size_t filling_entries() const { return filling_; }
  /// The size of the slots of all entries, and of those with one role.
  [[nodiscard]] std::uint64_t used_bytes() const;
  [[nodiscard]] std::uint64_t used_bytes(Role role) const {
    return role_bytes_[static_cast<std::size_t>(role)];
  }
  /// The owner is set once the entry has been stored.
  [[nodiscard]] PartDescriptor descriptor(EntryId id) const;
  /// Blank in a new entry, and set before it is stored.
  [[nodiscard]] Origin& origin(EntryId id) { return origins_[id]; }
  [[nodiscard]] const Origin& origin(EntryId id) const { return origins_[id]; }
  /// Whether the entry is stored, and no reset has come since.
  [[nodiscard]] bool is_current(EntryId id) const;

  /// Returns the entry of each item, or `no_entry`.
  std::vector<EntryId> find(CacheId cache, std::span<const Item> items);
  EntryId find(CacheId cache, const Key& key, std::uint32_t part);

  /// The stored parts with the key of this current entry, itself included.
  Parts parts_of_block(EntryId id);

  [[nodiscard]] Needs needs(CacheId cache, std::span<const Item> items) const;
  /// See `SlabAllocator::compact`.
  bool compact(const Needs& needs, std::uint32_t spare_slabs);

  /// Requires room. The entry starts out filling, with one pin.
  EntryId create(CacheId cache, const Item& item,
                 std::optional<SlabAllocator::ZoneId> zone = std::nullopt, Role role = Role::own);
  void pin(EntryId id);
  void unpin(EntryId id);
  /// Removes the only pin of a filling entry without freeing it, so that its slots can be moved.
  void park(EntryId id);
  void claim(EntryId id, std::uint32_t claimant) { entries_[id].claimant = claimant; }
  /// Only a stored entry can be `spare`.
  void set_role(EntryId id, Role role);
  /// Like `Retention::search`, but the spare entries come first, in the order in which they became
  /// spare.
  [[nodiscard]] bool offer_victims(Retention::Unit unit, absl::FunctionRef<bool(EntryId)> visit);
  /// Makes a filling entry findable, which requires that no other is for its part. Returns false if
  /// the index has no memory to grow.
  bool store(EntryId id, WriteId owner);
  /// Adds checksums to the entry's descriptor. They are kept until the entry's slots are freed.
  void keep_checksums(EntryId id, Checksums checksums);
  /// Makes a stored entry unfindable. Its slots are freed when it has no pin. The shared index goes
  /// on listing a part that `stays_on_disk`.
  void drop(EntryId id, bool stays_on_disk = false);
  void drop_all(CacheId cache);

  /// Starts a new epoch, in which no earlier entry can be found. Each `sweep` frees some of those.
  void reset(CacheId cache, std::uint64_t epoch);
  [[nodiscard]] bool needs_sweep() const { return unswept_ != 0; }
  void sweep();

 private:
  struct PartClass {
    Fit fit;
    SlabAllocator::ClassId size_class = 0;
    std::uint64_t bytes = 0;
  };
  struct Cache {
    std::vector<PartClass> parts;
    std::vector<KeyTable<EntryId>> by_part;
    KeyTable<std::uint16_t> parts_stored;
    std::size_t entries = 0;
    std::uint64_t blocks = 0;
    std::uint64_t epoch = 0;
  };

  void count_part(Cache& cache, const Key& key, int change);
  void list(EntryId id);
  void destroy(EntryId id);

  SlabAllocator allocator_;
  shared_index::Writer shared_index_;
  Retention policy_;
  Lru spares_;
  std::array<std::uint64_t, static_cast<std::size_t>(Role::adopted) + 1> role_bytes_{};
  bool count_blocks_;
  std::vector<Cache> caches_;
  /// Deques grow without moving what they have.
  std::deque<Entry> entries_;
  /// By entry id. They are kept apart, so that a pool that needs none pays nothing for them.
  std::deque<Checksums> checksums_;
  /// By entry id too. Lookups and evictions do not read them.
  std::deque<Origin> origins_;
  std::deque<EntryId> unused_;
  std::size_t filling_ = 0;
  std::uint64_t blocks_ = 0;
  std::uint64_t unswept_ = 0;
  EntryId sweep_cursor_ = 0;
};

}  // namespace kvactor::core
