#include "core/pool/pool.hpp"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "core/assert.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core {
namespace {

/// A window is long enough to hide the messages between two of them, and short enough that a save
/// that is cut off has not evicted much in vain.
constexpr std::uint64_t longest_window_bytes = 256_MiB;
constexpr std::uint64_t windows_per_pool = 4;
constexpr std::size_t evictions_per_call = 2 * batch_items;
constexpr std::size_t compactions_per_call = 16;

/// Chains are stored and evicted in runs, so most slabs fall empty by themselves if given a moment.
/// Slots are moved only when a class has this many slabs' worth of gaps, or nothing else is left.
constexpr std::uint32_t patient_spare_slabs = 4;

/// Never 0, which is the stamp of an entry that nobody has claimed.
std::uint32_t stamp_of(OperationId claimant) {
  return static_cast<std::uint32_t>(claimant) * 2 + 1;
}

}  // namespace

/// Takes slots for the leading blocks of a demand, a whole block at a time.
class Store::Window {
 public:
  Window(Inventory& inventory, const Demand& demand) : inventory_(inventory), demand_(demand) {
    look_at_next();
  }

  [[nodiscard]] std::uint64_t next_bytes() const { return next_bytes_; }
  [[nodiscard]] bool is_possible() const { return inventory_.pool().could_have_room(needs_); }
  [[nodiscard]] bool is_out_of_time() const { return compactions_ == compactions_per_call; }
  std::vector<EntryId>& entries() { return entries_; }

  /// Takes what there is room for. Returns false if evicting would let it take more.
  bool fill(std::uint64_t limit_bytes, std::uint32_t spare_slabs) {
    while (next_end_ != entries_.size() && bytes_ + next_bytes_ <= limit_bytes) {
      while (!inventory_.pool().has_room(needs_)) {
        if (is_out_of_time()) return true;
        if (!inventory_.compact(needs_, spare_slabs)) return !is_possible();
        ++compactions_;
      }
      while (entries_.size() != next_end_) {
        entries_.push_back(inventory_.create(demand_.cache, demand_.items[entries_.size()]));
      }
      bytes_ += next_bytes_;
      look_at_next();
    }
    return true;
  }

 private:
  void look_at_next() {
    const std::size_t first = entries_.size();
    if (first == demand_.items.size()) return;
    next_end_ = block_end(demand_.items, first);
    const auto block = std::span(demand_.items).subspan(first, next_end_ - first);
    needs_ = inventory_.needs(demand_.cache, block);
    next_bytes_ = 0;
    for (const Item& item : block) next_bytes_ += inventory_.size_bytes(demand_.cache, item.part);
  }

  Inventory& inventory_;
  const Demand& demand_;
  std::vector<EntryId> entries_;
  std::uint64_t bytes_ = 0;
  std::size_t next_end_ = 0;
  std::uint64_t next_bytes_ = 0;
  Inventory::Needs needs_;
  std::size_t compactions_ = 0;
};

Store::Store(std::span<std::byte> memory, std::unique_ptr<Policy> policy,
             std::optional<std::uint64_t> max_blocks)
    : inventory_(memory, std::move(policy), max_blocks.has_value()), max_blocks_(max_blocks) {}

Grant Store::pin(LeaseId id, CacheId cache, std::span<const Item> items) {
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
  return lend(id, std::move(whole), std::move(entries));
}

Grant Store::lend(LeaseId id, std::vector<Item> items, std::vector<EntryId> entries) {
  // One that was removed while it waited to be lent is no longer the policy's.
  std::vector<EntryId> current = entries;
  std::erase_if(current, [this](EntryId entry) { return !inventory_.is_current(entry); });
  inventory_.policy().protect(current);
  if (backing_ != nullptr) backing_->used(current);
  return grant_of(id, std::move(items), {std::move(entries)});
}

Store::Verdict Store::allocate(const Demand& demand, Grant& grant) {
  std::vector<EntryId> entries;
  const Verdict verdict = take(demand, entries);
  if (verdict != Verdict::granted) return verdict;

  const auto taken = std::span(demand.items).first(entries.size());
  std::uint64_t session_bytes = 0;
  if (demand.for_session) {
    for (const Item& item : taken) session_bytes += inventory_.size_bytes(demand.cache, item.part);
    bytes_by_session_[demand.claimant] += session_bytes;
    session_bytes_ += session_bytes;
  }
  grant = grant_of(demand.lease, {taken.begin(), taken.end()},
                   {std::move(entries), demand.claimant, session_bytes});
  return verdict;
}

Store::Verdict Store::take(const Demand& demand, std::vector<EntryId>& entries) {
  KVACTOR_ASSERT(!demand.items.empty());
  Window window(inventory_, demand);
  const std::uint64_t share_bytes = inventory_.pool().geometry().data_bytes() / windows_per_pool;
  std::uint64_t limit_bytes =
      std::max(window.next_bytes(), std::min(longest_window_bytes, share_bytes));
  if (demand.for_session) {
    limit_bytes = std::min(limit_bytes, session_room(window.next_bytes()));
    if (limit_bytes < window.next_bytes()) {
      const auto own = bytes_by_session_.find(demand.claimant);
      if (own == bytes_by_session_.end()) return Verdict::wait;
      return own->second + window.next_bytes() > session_share() ? Verdict::no_space
                                                                 : Verdict::busy;
    }
  }

  Round round;
  if (!window.fill(limit_bytes, patient_spare_slabs)) {
    if (inventory_.needs_sweep()) {
      // What a reset has left behind goes before anything that could still be used.
      round.out_of_time = true;
    } else {
      round = evict_until(demand.claimant,
                          [&] { return window.fill(limit_bytes, patient_spare_slabs); });
      if (window.entries().empty()) window.fill(limit_bytes, 1);
    }
  }
  if (window.entries().empty()) {
    return window.is_out_of_time() ? Verdict::again : refusal(demand, round);
  }
  entries = std::move(window.entries());
  return Verdict::granted;
}

Store::Verdict Store::refusal(const Demand& demand, const Round& round) const {
  if (round.out_of_time) return Verdict::again;
  const bool chain_fills_pool = round.own_bytes > inventory_.pool().geometry().data_bytes() / 2;
  // What the backing has written may be evicted even from the writer's own chain.
  const bool is_draining = backing_ != nullptr && backing_->is_busy();
  if (!is_draining && (leases_.empty() || chain_fills_pool)) return Verdict::no_space;
  return bytes_by_session_.contains(demand.claimant) ? Verdict::busy : Verdict::wait;
}

/// Half of the pool is never the sessions', so that saves go on whatever their callers do.
std::uint64_t Store::session_share() const {
  return inventory_.pool().geometry().data_bytes() / 2;
}

/// One block is always allowed, or a large one could never be written in two phases.
std::uint64_t Store::session_room(std::uint64_t block_bytes) const {
  if (session_bytes_ == 0) return std::max(session_share(), block_bytes);
  return session_share() - std::min(session_share(), session_bytes_);
}

bool Store::is_claimed(EntryId id, OperationId claimant) const {
  return inventory_[id].claimant == stamp_of(claimant) &&
         (backing_ == nullptr || !backing_->holds(id));
}

bool Store::is_in_use(EntryId id) const {
  return inventory_[id].pins != 0 || (backing_ != nullptr && backing_->shields(id));
}

void Store::evict(EntryId id) {
  ++evictions_;
  const Inventory::Entry& entry = inventory_[id];
  if (backing_ == nullptr || !backing_->evicting(id)) {
    report_lost(entry.cache, {entry.key, entry.write, entry.part});
  }
  inventory_.drop(id);
}

/// Requires that nothing is left to sweep.
Store::Round Store::evict_until(OperationId claimant, absl::FunctionRef<bool()> done) {
  Round round;
  std::size_t budget = evictions_per_call;
  inventory_.policy().offer_victims([&](EntryId id) {
    const Inventory::Entry& entry = inventory_[id];
    if (is_claimed(id, claimant)) {
      round.own_bytes += inventory_.size_bytes(entry.cache, entry.part);
      return true;
    }
    if (is_in_use(id)) return true;
    evict(id);
    if (done()) return false;
    round.out_of_time = --budget == 0;
    return !round.out_of_time;
  });
  return round;
}

std::uint64_t Store::excess_blocks() const {
  return inventory_.blocks() - std::min(inventory_.blocks(), max_blocks_.value_or(UINT64_MAX));
}

/// The count falls only when a block's last part goes, so its coldest part takes the others along.
void Store::trim(OperationId claimant) {
  std::uint64_t blocks = excess_blocks();
  if (blocks == 0) return;
  const auto is_kept = [&](EntryId id) { return is_in_use(id) || is_claimed(id, claimant); };
  std::vector<EntryId> victims;
  absl::flat_hash_set<EntryId> chosen;
  inventory_.policy().offer_victims([&](EntryId id) {
    if (!inventory_.is_current(id) || is_kept(id) || chosen.contains(id)) return true;
    const Inventory::Parts parts = inventory_.parts_of_block(id);
    if (std::ranges::any_of(parts, is_kept)) return true;
    victims.insert(victims.end(), parts.begin(), parts.end());
    if (parts.size() > 1) chosen.insert(parts.begin(), parts.end());
    return --blocks != 0;
  });
  for (const EntryId id : victims) evict(id);
}

void Store::park(LeaseId lease) {
  Lease& filled = leases_.at(lease);
  filled.parked = true;
  for (const EntryId id : filled.entries) inventory_.park(id);
}

void Store::publish(LeaseId lease, WriteId write, std::span<Code> codes) {
  const std::optional<Lease> ended = end(lease);
  KVACTOR_ASSERT(ended);
  const std::vector<EntryId>& entries = ended->entries;
  KVACTOR_ASSERT(entries.size() == codes.size());
  for (std::size_t i = entries.size(); i-- != 0;) {
    if (codes[i] != Code::ok) continue;
    if (!inventory_.store(entries[i], write)) codes[i] = Code::out_of_resources;
    inventory_.claim(entries[i], stamp_of(ended->claimant));
  }

  for (std::size_t i = 0; backing_ != nullptr && i < entries.size(); ++i) {
    if (codes[i] == Code::ok) backing_->stored(entries[i]);
  }

  trim(ended->claimant);
  for (std::size_t i = entries.size(); i-- != 0 && backing_ == nullptr && excess_blocks() != 0;) {
    if (codes[i] != Code::ok) continue;
    inventory_.drop(entries[i]);
    codes[i] = Code::no_space;
  }
  for (const EntryId id : entries) inventory_.unpin(id);
}

std::vector<Code> Store::release(LeaseId lease) {
  std::vector<Code> codes;
  if (const std::optional<Lease> ended = end(lease)) {
    for (const EntryId id : ended->entries) {
      codes.push_back(inventory_.is_current(id) ? Code::ok : Code::voided);
      inventory_.unpin(id);
    }
  }
  return codes;
}

void Store::protect(CacheId cache, std::span<const Item> chain, OperationId claimant) {
  const std::vector<EntryId> entries = inventory_.find(cache, chain);
  inventory_.policy().protect(entries);
  if (claimant == 0) return;
  for (const EntryId id : entries) {
    if (id != no_entry) inventory_.claim(id, stamp_of(claimant));
  }
}

void Store::record_request(CacheId cache, std::span<const Item> chain, std::size_t known_blocks) {
  const std::vector<EntryId> entries = inventory_.find(cache, chain);
  inventory_.policy().record_request({cache, chain, entries, known_blocks});
  if (backing_ != nullptr) backing_->used(entries);
}

void Store::remove(CacheId cache, std::span<const Item> items) {
  for (const EntryId id : inventory_.find(cache, items)) {
    // A key may be named twice.
    if (id != no_entry && inventory_.is_current(id)) inventory_.drop(id);
  }
}

Store::Usage Store::usage() const {
  return {inventory_.entries(), leases_.size(), inventory_.pool().free_slabs(),
          inventory_.pool().geometry().slabs(), evictions_};
}

Grant Store::grant_of(LeaseId id, std::vector<Item> items, Lease lease) {
  Grant grant;
  if (items.empty()) return grant;
  grant.items = std::move(items);
  grant.places.reserve(lease.entries.size());
  for (const EntryId leased : lease.entries) {
    const Inventory::Entry& entry = inventory_[leased];
    grant.places.push_back(
        {grant.extents.size(), inventory_.fit(entry.cache, entry.part).slot_bytes});
    for (const Pool::Offset extent : entry.extents) {
      grant.extents.push_back(inventory_.pool().address(extent));
    }
  }
  leases_.emplace(id, std::move(lease));
  return grant;
}

std::optional<Store::Lease> Store::end(LeaseId lease) {
  auto node = leases_.extract(lease);
  if (!node) return std::nullopt;
  Lease& ended = node.mapped();
  if (ended.parked) {
    for (const EntryId id : ended.entries) inventory_.pin(id);
  }
  if (ended.session_bytes != 0) {
    session_bytes_ -= ended.session_bytes;
    const auto held = bytes_by_session_.find(ended.claimant);
    held->second -= ended.session_bytes;
    if (held->second == 0) bytes_by_session_.erase(held);
  }
  return std::move(ended);
}

}  // namespace kvactor::core
