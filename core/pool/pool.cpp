#include "core/pool/pool.hpp"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include "core/assert.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core {
namespace {

/// One call does at most this much, so that other requests do not wait long behind it.
constexpr std::size_t evictions_per_call = 2 * batch_items;
constexpr std::size_t compactions_per_call = 16;

/// Chains are stored and evicted in runs, so most slabs fall empty by themselves. Slots are moved
/// only when their class has this many slabs' worth of free slots, or nothing can be evicted.
constexpr std::uint32_t compaction_threshold_slabs = 4;

/// The value of `Entry::claimant` for a write. It is never 0, which means that nobody claims it. It
/// depends on every bit of the id, since the ids of two nodes may differ only in their high bits.
std::uint32_t stamp_of(OperationId claimant) {
  return static_cast<std::uint32_t>((claimant * 0x9e3779b97f4a7c15U) >> 32U) | 1U;
}

std::vector<Code> presence_of(std::span<const EntryId> entries) {
  std::vector<Code> codes(entries.size());
  std::ranges::transform(entries, codes.begin(),
                         [](EntryId id) { return id == no_entry ? Code::miss : Code::ok; });
  return codes;
}

}  // namespace

/// Takes slots for the leading blocks of a request, a whole block at a time.
class Pool::Window {
 public:
  Window(Inventory& inventory, const SlotRequest& request)
      : inventory_(inventory), request_(request) {
    measure_next_block();
  }

  [[nodiscard]] std::uint64_t taken_bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t next_bytes() const { return next_bytes_; }
  [[nodiscard]] bool could_fit() const { return inventory_.allocator().could_have_room(needs_); }
  [[nodiscard]] bool has_compacted_enough() const { return compactions_ == compactions_per_call; }
  std::vector<EntryId>& entries() { return entries_; }

  /// Takes slots for the blocks that there is room for. Returns false if evicting would allow more.
  bool fill(std::uint64_t limit_bytes, std::uint32_t spare_slabs) {
    while (next_end_ != entries_.size() && bytes_ + next_bytes_ <= limit_bytes) {
      while (!inventory_.allocator().has_room(needs_)) {
        if (has_compacted_enough()) return true;
        if (!inventory_.compact(needs_, spare_slabs)) return !could_fit();
        ++compactions_;
      }
      const auto zone = inventory_.allocator().zone_with_room(request_.numa_node, needs_);
      while (entries_.size() != next_end_) {
        entries_.push_back(inventory_.create(request_.cache, request_.items[entries_.size()], zone,
                                             request_.role));
      }
      bytes_ += next_bytes_;
      measure_next_block();
    }
    return true;
  }

 private:
  void measure_next_block() {
    const std::size_t first = entries_.size();
    if (first == request_.items.size()) return;
    next_end_ = block_end(request_.items, first);
    const auto block = std::span(request_.items).subspan(first, next_end_ - first);
    needs_ = inventory_.needs(request_.cache, block);
    next_bytes_ = 0;
    for (const Item& item : block) next_bytes_ += inventory_.slots_bytes(request_.cache, item.part);
  }

  Inventory& inventory_;
  const SlotRequest& request_;
  std::vector<EntryId> entries_;
  std::uint64_t bytes_ = 0;
  std::size_t next_end_ = 0;
  std::uint64_t next_bytes_ = 0;
  Inventory::Needs needs_;
  std::size_t compactions_ = 0;
};

Pool::Pool(std::span<std::byte> memory, std::unique_ptr<Policy> policy,
           std::optional<std::uint64_t> max_blocks, IndexMemory* index_memory)
    : inventory_(memory, std::move(policy), max_blocks.has_value(), index_memory),
      budget_(memory.size()),
      sessions_(budget_.sessions_bytes()),
      max_blocks_(max_blocks),
      overflow_(inventory_, max_blocks) {
  Retention::Limits limits{budget_.retained_bytes()};
  if (max_blocks) limits.blocks = Budget::retained_blocks(*max_blocks);
  retention().set_limits(limits);
}

Grant Pool::pin(LeaseId id, CacheId cache, std::span<const Item> items, bool is_use) {
  const std::vector<EntryId> found = inventory_.find(cache, items);
  std::vector<Item> whole;
  std::vector<EntryId> entries;
  for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
    end = block_end(items, first);
    if (std::ranges::count(std::span(found).subspan(first, end - first), no_entry) != 0) continue;
    for (std::size_t i = first; i < end; ++i) {
      inventory_.pin(found[i]);
      entries.push_back(found[i]);
      whole.push_back(items[i]);
    }
  }
  if (!is_use) return grant_of(id, std::move(whole), {std::move(entries)});
  return lease_pinned(id, std::move(whole), std::move(entries));
}

Grant Pool::lease_pinned(LeaseId id, std::vector<Item> items, std::vector<EntryId> entries) {
  // The policy no longer knows an entry that was removed after it was pinned. An offered entry is
  // pinned for the node that adopts it, which is not a use.
  std::vector<EntryId> current = entries;
  std::erase_if(current, [this](EntryId entry) {
    return !inventory_.is_current(entry) || inventory_[entry].role == Role::offered;
  });
  reclaim(current);
  inventory_.policy().protect(current);
  if (lower_tier_ != nullptr) lower_tier_->on_loaded(current);
  return grant_of(id, std::move(items), {std::move(entries)});
}

Pool::Verdict Pool::allocate(const SlotRequest& request, Grant& grant) {
  std::vector<EntryId> entries;
  const Verdict verdict = create_entries(request, entries);
  if (verdict != Verdict::granted) return verdict;

  const auto taken = std::span(request.items).first(entries.size());
  Lease lease{std::move(entries), request.claimant};
  if (request.for_session) {
    std::uint64_t size_bytes = 0;
    for (const Item& item : taken) size_bytes += inventory_.slots_bytes(request.cache, item.part);
    lease.session_share = sessions_.reserve(size_bytes, request.claimant);
  }
  grant = grant_of(request.lease, {taken.begin(), taken.end()}, std::move(lease));
  return verdict;
}

Pool::Verdict Pool::create_entries(const SlotRequest& request, std::vector<EntryId>& entries) {
  KVACTOR_ASSERT(!request.items.empty());
  Window window(inventory_, request);
  const std::uint64_t block_bytes = window.next_bytes();
  std::uint64_t limit_bytes = budget_.write_window_bytes();
  if (request.for_session) {
    if (!sessions_.has_room(block_bytes)) {
      const std::uint64_t own_bytes = sessions_.used_by(request.claimant);
      if (own_bytes == 0) return Verdict::wait;
      return own_bytes + block_bytes > sessions_.limit_bytes() ? Verdict::no_space : Verdict::busy;
    }
    limit_bytes = std::min(limit_bytes, sessions_.limit_bytes() - sessions_.used_bytes());
  } else if (lower_tier_ != nullptr && request.filled_items) {
    const std::uint64_t filled_blocks = *request.filled_items / block_end(request.items, 0);
    limit_bytes = std::min(limit_bytes, Budget::spilled_window_bytes(filled_blocks * block_bytes));
  }
  limit_bytes = std::max(limit_bytes, block_bytes);

  if (request.role == Role::adopted) {
    const std::uint64_t room_bytes = overflow_.room_for(request.cache, request.items) * block_bytes;
    window.fill(std::min(limit_bytes, room_bytes), compaction_threshold_slabs);
    entries = std::move(window.entries());
    return entries.empty() ? Verdict::no_space : Verdict::granted;
  }

  EvictionRound round;
  if (!window.fill(limit_bytes, compaction_threshold_slabs)) {
    if (inventory_.needs_sweep()) {
      // The entries that a reset has left behind are freed before any live one is evicted.
      round.is_unfinished = true;
    } else {
      const auto is_full = [&] { return window.fill(limit_bytes, compaction_threshold_slabs); };
      const auto has_a_block = [&] {
        if (window.entries().empty()) window.fill(limit_bytes, 1);
        return !window.entries().empty();
      };
      round = evict_until(request.claimant, is_full, has_a_block);
      has_a_block();
    }
  }
  if (window.entries().empty()) {
    return window.has_compacted_enough() ? Verdict::again : refusal(request, round);
  }
  overflow_.note_growth(window.taken_bytes());
  entries = std::move(window.entries());
  return Verdict::granted;
}

Pool::Verdict Pool::refusal(const SlotRequest& request, const EvictionRound& round) const {
  if (round.is_unfinished) return Verdict::again;
  const bool chain_fills_pool = round.own_bytes > budget_.own_chain_bytes();
  // A busy lower tier is about to make more parts evictable.
  const bool is_draining = lower_tier_ != nullptr && lower_tier_->is_busy();
  if (!is_draining && (leases_.empty() || chain_fills_pool)) return Verdict::no_space;
  return sessions_.used_by(request.claimant) != 0 ? Verdict::busy : Verdict::wait;
}

/// A part that the lower tier has a copy of may be evicted even from the writer's own chain.
bool Pool::is_claimed(EntryId id, OperationId claimant) const {
  return inventory_[id].claimant == stamp_of(claimant) &&
         (lower_tier_ == nullptr || !lower_tier_->holds(id));
}

bool Pool::is_in_use(EntryId id) const {
  return inventory_[id].pins != 0 || (lower_tier_ != nullptr && lower_tier_->is_protected(id));
}

/// Goes from the last entry, so that a chain that becomes spare is evicted from its tail.
void Pool::change_roles(std::span<const EntryId> entries, Role from, Role to) {
  if (inventory_.used_bytes(from) == 0) return;
  for (std::size_t i = entries.size(); i-- != 0;) {
    if (entries[i] != no_entry && inventory_[entries[i]].role == from) {
      inventory_.set_role(entries[i], to);
    }
  }
}

/// A part that is being used is worth its room here, even if another node has it too.
void Pool::reclaim(std::span<const EntryId> used) {
  change_roles(used, Role::offered, Role::own);
  change_roles(used, Role::spare, Role::own);
}

void Pool::evict(EntryId id) {
  ++evictions_;
  const Inventory::Entry& entry = inventory_[id];
  const bool stays_on_disk = lower_tier_ != nullptr && lower_tier_->on_evict(id);
  if (!stays_on_disk) evicted_[entry.cache].push_back({entry.key, entry.owner, entry.part});
  inventory_.drop(id, stays_on_disk);
}

void Pool::report_lost(CacheId cache, const Written& part) {
  evicted_[cache].push_back(part);
  inventory_.shared_index().erase(cache, part.key, static_cast<std::uint32_t>(part.part));
}

/// Requires that nothing is left to sweep. It stops at the first retained part if the writer
/// `can_make_do` with a shorter window, since other work may have freed its room by the next.
Pool::EvictionRound Pool::evict_until(OperationId claimant, absl::FunctionRef<bool()> done,
                                      absl::FunctionRef<bool()> can_make_do) {
  EvictionRound round;
  std::size_t evictions_left = evictions_per_call;
  bool has_reached_retained = false;
  const bool is_complete = inventory_.offer_victims(Retention::Unit::part, [&](EntryId id) {
    if (is_claimed(id, claimant)) {
      round.own_bytes += inventory_.slots_bytes(id);
      return true;
    }
    if (is_in_use(id)) return true;
    if (retention().is_retained(id) && !std::exchange(has_reached_retained, true) &&
        can_make_do()) {
      return false;
    }
    evict(id);
    if (done()) return false;
    round.is_unfinished = --evictions_left == 0;
    return !round.is_unfinished;
  });
  if (!is_complete) round.is_unfinished = true;
  return round;
}

std::uint64_t Pool::excess_blocks() const {
  return inventory_.blocks() - std::min(inventory_.blocks(), max_blocks_.value_or(UINT64_MAX));
}

/// A block counts until its last part is gone, so all its parts are evicted with its coldest one.
void Pool::enforce_max_blocks(OperationId claimant) {
  needs_trim_ = false;
  std::uint64_t blocks = excess_blocks();
  if (blocks == 0) return;
  const auto is_kept = [&](EntryId id) { return is_in_use(id) || is_claimed(id, claimant); };
  const auto is_retained = [this](EntryId id) { return retention().is_retained(id); };
  std::vector<EntryId> victims;
  absl::flat_hash_set<EntryId> chosen;
  std::size_t steps_left = evictions_per_call;
  const bool is_complete = inventory_.offer_victims(Retention::Unit::block, [&](EntryId id) {
    if (!inventory_.is_current(id) || is_kept(id) || chosen.contains(id)) return true;
    const Inventory::Parts parts = inventory_.parts_of_block(id);
    if (std::ranges::any_of(parts, is_kept)) return true;
    const auto* retained = is_retained(id) ? parts.end() : std::ranges::find_if(parts, is_retained);
    if (retained == parts.end()) {
      for (const EntryId part : parts) {
        if (parts.size() == 1 || chosen.insert(part).second) victims.push_back(part);
      }
      --blocks;
    } else if (inventory_[id].role == Role::spare) {
      // This frees no block, but another node has the part, and it would lead every search.
      chosen.insert(id);
      victims.push_back(id);
    } else {
      // A block with a retained part waits for that part's turn.
      retention().set_aside_with(id, *retained);
      return true;
    }
    return blocks != 0 && --steps_left != 0;
  });
  needs_trim_ = !is_complete || steps_left == 0;
  for (const EntryId id : victims) evict(id);
}

void Pool::park(LeaseId lease) {
  Lease& filled = leases_.at(lease);
  filled.parked = true;
  for (const EntryId id : filled.entries) inventory_.park(id);
}

void Pool::publish(LeaseId lease, WriteId write, std::span<Code> codes, WallTime now) {
  const std::optional<Lease> ended = end(lease);
  KVACTOR_ASSERT(ended);
  const std::vector<EntryId>& entries = ended->entries;
  KVACTOR_ASSERT(entries.size() == codes.size());
  for (std::size_t i = entries.size(); i-- != 0;) {
    if (codes[i] != Code::ok) continue;
    if (Origin& origin = inventory_.origin(entries[i]); origin.saved_at == WallTime())
      origin.saved_at = now;
    // A load may have read the part from a disk that has returned since the write began.
    if (lower_tier_ != nullptr) {
      const Inventory::Entry& entry = inventory_[entries[i]];
      const EntryId older = inventory_.find(entry.cache, entry.key, entry.part);
      if (older != no_entry) evict(older);
    }
    if (!inventory_.store(entries[i], write)) codes[i] = Code::out_of_resources;
    inventory_.claim(entries[i], stamp_of(ended->claimant));
  }

  for (std::size_t i = 0; lower_tier_ != nullptr && i < entries.size(); ++i) {
    if (codes[i] == Code::ok) lower_tier_->on_stored(entries[i]);
  }

  enforce_max_blocks(ended->claimant);
  for (std::size_t i = entries.size();
       i-- != 0 && lower_tier_ == nullptr && !needs_trim_ && excess_blocks() != 0;) {
    if (codes[i] != Code::ok) continue;
    inventory_.drop(entries[i]);
    codes[i] = Code::no_space;
  }
  for (const EntryId id : entries) inventory_.unpin(id);
}

std::vector<Checksums> Pool::checksums(LeaseId lease) const {
  std::vector<Checksums> all;
  if (const auto found = leases_.find(lease); found != leases_.end()) {
    for (const EntryId id : found->second.entries)
      all.push_back(inventory_.descriptor(id).checksums);
  }
  return all;
}

void Pool::keep_checksums(LeaseId lease, std::vector<Checksums> checksums) {
  const auto found = leases_.find(lease);
  if (found == leases_.end() || found->second.entries.size() != checksums.size()) return;
  for (std::size_t i = 0; i < checksums.size(); ++i) {
    const EntryId id = found->second.entries[i];
    const PartDescriptor known = inventory_.descriptor(id);
    if (known.checksums.empty() && checksums[i].size() == known.pieces()) {
      inventory_.keep_checksums(id, std::move(checksums[i]));
    }
  }
}

std::vector<Origin> Pool::origins(LeaseId lease) const {
  std::vector<Origin> all;
  if (const auto found = leases_.find(lease); found != leases_.end()) {
    for (const EntryId id : found->second.entries) all.push_back(inventory_.origin(id));
  }
  return all;
}

void Pool::keep_origins(LeaseId lease, std::span<const Origin> origins) {
  const auto found = leases_.find(lease);
  if (found == leases_.end() || found->second.entries.size() != origins.size()) return;
  for (std::size_t i = 0; i < origins.size(); ++i) {
    const EntryId id = found->second.entries[i];
    if (inventory_[id].state == Inventory::State::filling) inventory_.origin(id) = origins[i];
  }
}

std::vector<Code> Pool::release(LeaseId lease) {
  std::vector<Code> codes;
  if (const std::optional<Lease> ended = end(lease)) {
    for (const EntryId id : ended->entries) {
      codes.push_back(inventory_.is_current(id) ? Code::ok : Code::voided);
      inventory_.unpin(id);
    }
  }
  return codes;
}

void Pool::protect(CacheId cache, std::span<const Item> chain, OperationId claimant) {
  const std::vector<EntryId> entries = inventory_.find(cache, chain);
  inventory_.policy().protect(entries);
  if (claimant == 0) return reclaim(entries);
  for (const EntryId id : entries) {
    if (id != no_entry) inventory_.claim(id, stamp_of(claimant));
  }
  if (lower_tier_ != nullptr) lower_tier_->on_claimed(entries);
}

void Pool::record_load(CacheId cache, std::span<const Item> items) {
  std::vector<EntryId> entries = inventory_.find(cache, items);
  std::erase(entries, no_entry);
  reclaim(entries);
  inventory_.policy().protect(entries);
  if (lower_tier_ != nullptr) lower_tier_->on_loaded(entries);
}

void Pool::record_request(CacheId cache, std::span<const Item> chain, std::size_t known_blocks,
                          std::optional<bool> reuse) {
  const std::vector<EntryId> entries = inventory_.find(cache, chain);
  const Request request{cache, chain, entries, known_blocks, reuse};
  inventory_.policy().record_request(request);
  change_roles(entries, Role::copy, Role::spare);
  if (lower_tier_ != nullptr) lower_tier_->on_request(request);
}

std::vector<Code> Pool::retain(CacheId cache, std::span<const Item> items, RetainerId retainer,
                               Time expiry, Time now) {
  const std::vector<EntryId> entries = inventory_.find(cache, items);
  // A retained part must never become spare, since those are evicted first.
  reclaim(entries);
  change_roles(entries, Role::copy, Role::own);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (entries[i] == no_entry) continue;
    const Key& key = items[i].key;
    const Retention::Part part{inventory_.slots_bytes(entries[i]),
                               absl::HashOf(cache, key.high, key.low), items[i].block};
    retention().retain(entries[i], part, retainer, expiry, now);
  }
  return presence_of(entries);
}

std::vector<Code> Pool::end_retention(CacheId cache, std::span<const Item> items,
                                      RetainerId retainer, Time now) {
  const std::vector<EntryId> entries = inventory_.find(cache, items);
  for (std::size_t i = entries.size(); i-- != 0;) {
    if (entries[i] != no_entry) retention().release(entries[i], retainer, now);
  }
  return presence_of(entries);
}

void Pool::remove(CacheId cache, std::span<const Item> items) {
  for (const EntryId id : inventory_.find(cache, items)) {
    // A key may be named twice.
    if (id != no_entry && inventory_.is_current(id)) inventory_.drop(id);
  }
}

PoolUsage Pool::usage() const {
  return {inventory_.entries(), leases_.size(), inventory_.allocator().free_slabs(),
          inventory_.allocator().geometry().slabs(), evictions_};
}

Grant Pool::grant_of(LeaseId id, std::vector<Item> items, Lease lease) {
  Grant grant;
  if (items.empty()) return grant;
  grant.items = std::move(items);
  grant.places.reserve(lease.entries.size());
  for (const EntryId leased : lease.entries) {
    const Inventory::Entry& entry = inventory_[leased];
    grant.places.push_back(
        {grant.extents.size(), inventory_.fit(entry.cache, entry.part).slot_bytes});
    for (const SlabAllocator::Offset extent : entry.extents) {
      grant.extents.push_back(inventory_.allocator().address(extent));
    }
  }
  leases_.emplace(id, std::move(lease));
  return grant;
}

std::optional<Pool::Lease> Pool::end(LeaseId lease) {
  auto node = leases_.extract(lease);
  if (!node) return std::nullopt;
  Lease& ended = node.mapped();
  if (ended.parked) {
    for (const EntryId id : ended.entries) inventory_.pin(id);
  }
  return std::move(ended);
}

}  // namespace kvactor::core
