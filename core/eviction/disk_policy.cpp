#include "core/eviction/disk_policy.hpp"

#include <algorithm>
#include <utility>

#include "core/eviction/adaptive/sampler.hpp"

namespace kvactor::core {
namespace {

/// How many parts a call may evict from the model, beyond two for each that it names.
constexpr std::size_t spare_evictions = 1024;

/// A record keeps its room until its region is dropped, so about a third of a disk holds parts that
/// are no longer wanted. The pool's room counts too, or a large pool and the disk would hold the
/// same parts.
std::uint64_t model_room(std::uint64_t disks, std::uint64_t pool) {
  return disks / 3 * 2 + pool;
}

}  // namespace

void DiskPolicy::set_room(Room disks, Room pool) {
  limit_ = {model_room(disks.size_bytes, pool.size_bytes), model_room(disks.parts, pool.parts)};
  lap_bytes_ = std::max<std::uint64_t>(disks.size_bytes, 1);
}

std::size_t DiskPolicy::record_request(CacheId cache, std::span<const Item> chain,
                                       std::span<const std::uint32_t> sizes,
                                       std::optional<bool> reuse) {
  if (chain.empty()) return 0;
  use(cache, chain, sizes);
  std::size_t known_blocks = chain.back().block + std::size_t{1};
  for (std::size_t i = chain.size(); i-- != 0;) {
    if (entries_[i] == no_entry || !std::exchange(parts_[entries_[i]].was_requested, true)) {
      known_blocks = chain[i].block;
    }
  }
  policy_->record_request({cache, chain, entries_, known_blocks, reuse});
  trim(chain.size());

  // A block is of no use without those before it.
  for (std::size_t i = chain.size(); i-- != 0;) {
    if (entries_[i] != no_entry && parts_[entries_[i]].size_bytes != 0) return block_end(chain, i);
  }
  return 0;
}

void DiskPolicy::record_load(CacheId cache, std::span<const Item> items,
                             std::span<const std::uint32_t> sizes) {
  use(cache, items, sizes);
  policy_->protect(entries_);
  trim(items.size());
}

void DiskPolicy::remove(CacheId cache, std::span<const Item> items) {
  for (const Item& item : items) {
    if (const EntryId id = find(cache, item); id != no_entry) erase(id);
  }
}

// A part that has gone unused for half a lap is seldom worth a write, even if it is still wanted.
// That also keeps a part from being written again and again without a use in between.
bool DiskPolicy::should_keep(CacheId cache, const Item& item) const {
  const EntryId id = find(cache, item);
  if (id == no_entry || tick_ - parts_[id].used_tick > ticks_per_lap / 2) return false;
  const std::optional<float> worth = policy_->worth(id);
  return !worth || *worth >= dropped_worth_;
}

void DiskPolicy::record_drop(CacheId cache, const Item& item) {
  const EntryId id = find(cache, item);
  if (id != no_entry) worth_sum_ += policy_->worth(id).value_or(0);
  ++drops_;
}

void DiskPolicy::record_turn(std::uint64_t size_bytes) {
  const double laps = static_cast<double>(size_bytes) / static_cast<double>(lap_bytes_);
  tick_ += static_cast<std::uint32_t>(std::clamp(laps * ticks_per_lap, 1.0, 1.0 * ticks_per_lap));
  if (drops_ == 0) return;
  const double mean = std::exchange(worth_sum_, 0) / static_cast<double>(std::exchange(drops_, 0));
  dropped_worth_ = static_cast<float>((dropped_worth_ + mean) / 2);
}

EntryId DiskPolicy::find(std::uint64_t fingerprint) const {
  static_assert(HashIndex::nowhere == no_entry);
  return index_.find(fingerprint,
                     [&](EntryId id) { return parts_[id].fingerprint == fingerprint; });
}

EntryId DiskPolicy::find(CacheId cache, const Item& item) const {
  return find(adaptive::fingerprint_of(cache, item));
}

/// Fills `entries_`. It goes from the tail, so that a chain is evicted from there.
void DiskPolicy::use(CacheId cache, std::span<const Item> items,
                     std::span<const std::uint32_t> sizes) {
  entries_.resize(items.size());
  for (std::size_t i = items.size(); i-- != 0;) {
    const std::uint64_t fingerprint = adaptive::fingerprint_of(cache, items[i]);
    EntryId id = find(fingerprint);
    if (id == no_entry && sizes[i] != 0) id = insert(fingerprint, items[i], sizes[i]);
    if (id != no_entry) parts_[id].used_tick = tick_;
    entries_[i] = id;
  }
}

EntryId DiskPolicy::insert(std::uint64_t fingerprint, const Item& item, std::uint32_t size_bytes) {
  index_.make_room(fingerprint);
  if (unused_.empty()) {
    parts_.emplace_back();
    unused_.push_back(static_cast<EntryId>(parts_.size() - 1));
  }
  const EntryId id = unused_.back();
  policy_->insert(id);
  unused_.pop_back();
  const std::uint64_t block = adaptive::fingerprint_of(0, {item.key});
  parts_[id] = {fingerprint, size_bytes, static_cast<std::uint32_t>(block)};
  index_.insert(fingerprint, id);
  used_bytes_ += size_bytes;
  return id;
}

void DiskPolicy::erase(EntryId id) {
  unused_.push_back(id);
  policy_->erase(id);
  index_.erase(parts_[id].fingerprint, id);
  used_bytes_ -= std::exchange(parts_[id].size_bytes, 0);
}

/// The work is bounded, so that the model shrinks gradually when a disk has left.
void DiskPolicy::trim(std::size_t added_parts) {
  const auto fits = [this] { return used_bytes_ <= limit_.size_bytes && parts() <= limit_.parts; };
  if (fits()) return;
  std::size_t steps_left = 2 * added_parts + spare_evictions;
  std::uint32_t last_block = 0;
  policy_->offer_victims([&](EntryId id) {
    // The parts of a block are offered in a row, and go together.
    if (fits() && parts_[id].block != last_block) return false;
    last_block = parts_[id].block;
    erase(id);
    return --steps_left != 0;
  });
}

}  // namespace kvactor::core
