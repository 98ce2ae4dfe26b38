#include "core/shared_index/view.hpp"

#include <algorithm>
#include <limits>

namespace kvactor::core::shared_index {

View::View(Setup setup) : setup_(std::move(setup)) {
  if (setup_.own != nullptr) {
    add(*setup_.own, epoch_entry, setup_.epoch);
    // The node's storage is behind the call, and so the node may be behind its neighbours.
    if (listings_.empty()) return;
  }
  if (setup_.position == 0 || !setup_.neighbours) return;
  for (const MappedPool& neighbour : *setup_.neighbours) {
    // A dead leader's successor may not know of this node, and so not wait for it in a removal.
    if (neighbour.has_owner()) add(neighbour, position_entry, setup_.position);
  }
}

void View::add(const MappedPool& pool, Name name, std::uint64_t wanted) {
  const IndexMemory* memory = pool.memory->index();
  if (memory == nullptr || listings_.size() == std::numeric_limits<Holder>::max()) return;
  const Reader index(memory->bytes());
  const std::optional<Reader::Seen> seen = index.find(setup_.identity, name);
  if (seen && seen->exists() && seen->value == wanted) {
    listings_.push_back({&pool, index, name, *seen});
  }
}

/// The leader's own index says which nodes have pools. It is changed before such a node can store
/// anything, whereas a roster may come later.
bool View::is_whole() const {
  std::uint64_t digest = 0;
  for (const Listing& listing : listings_) {
    if ((listing.seen.detail() & is_complete) == 0) return false;
    digest += pool_digest(listing.pool->node);
  }
  if (!setup_.is_in_cluster) return !listings_.empty();
  return setup_.position != 0 && std::ranges::any_of(listings_, [digest](const Listing& listing) {
           return listing.index.cluster_pools() == digest;
         });
}

std::optional<std::vector<View::Holder>> View::holders(std::span<const Item> items,
                                                       bool stop_at_miss) const {
  std::vector<Holder> found(items.size());
  for (std::size_t i = 0; i < listings_.size(); ++i) {
    const bool is_last = i + 1 == listings_.size();
    if (!listings_[i].index.mark_listed(listings_[i].tag(), items, found,
                                        static_cast<Holder>(i + 1), stop_at_miss && is_last)) {
      return std::nullopt;
    }
    if (std::ranges::find(found, 0) == found.end()) return found;
  }
  return is_whole() ? std::optional(std::move(found)) : std::nullopt;
}

std::optional<View::Slot> View::locate(const Item& item, std::uint64_t size_bytes) const {
  for (std::size_t i = 0; i < listings_.size(); ++i) {
    const Listing& listing = listings_[i];
    const auto seen = listing.index.find(item.key, name_of(listing.tag(), item.part));
    if (seen && !seen->exists()) continue;
    if (!seen || seen->value == 0) return std::nullopt;
    const std::span<const std::byte> memory = listing.pool->memory->bytes();
    const std::uint64_t offset = seen->value - 1;
    if (offset > memory.size() || size_bytes > memory.size() - offset) return std::nullopt;
    return Slot{static_cast<Holder>(i + 1), memory.data() + offset, *seen};
  }
  return std::nullopt;
}

/// The cache's own entry is checked too, since a reset frees slots without erasing their entries.
bool View::is_unchanged(const Item& item, const Slot& slot) const {
  const Listing& listing = listings_[slot.holder - 1];
  std::atomic_thread_fence(std::memory_order_acquire);
  return listing.index.find(item.key, name_of(listing.tag(), item.part)) == slot.seen &&
         listing.index.find(setup_.identity, listing.name) == listing.seen;
}

}  // namespace kvactor::core::shared_index
