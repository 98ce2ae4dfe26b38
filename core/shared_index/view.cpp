#include "core/shared_index/view.hpp"

#include <algorithm>
#include <limits>

#include "core/pool/geometry.hpp"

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
  if (!setup_.is_in_cluster) return !listings_.empty() && !setup_.has_store;
  return setup_.position != 0 && std::ranges::any_of(listings_, [digest](const Listing& listing) {
           return listing.index.cluster_pools() == digest;
         });
}

std::optional<std::vector<View::Holder>> View::holders(std::span<const Item> items,
                                                       bool stop_at_miss) const {
  std::vector<Holder> found(items.size());
  for (std::size_t i = 0; i < listings_.size(); ++i) {
    const bool is_last = i + 1 == listings_.size();
    const auto holder = static_cast<Holder>(i + 1);
    if (!listings_[i].index.mark_listed(listings_[i].tag(), items, found, {holder, holder},
                                        stop_at_miss && is_last)) {
      return std::nullopt;
    }
    if (std::ranges::find(found, 0) == found.end()) return found;
  }
  return is_whole() ? std::optional(std::move(found)) : std::nullopt;
}

View::Tiers View::tiers(std::span<const Item> items) const {
  constexpr Reader::Marks mark{1, 2};
  Tiers found{std::vector(items.size(), Tier::none)};
  std::vector<std::uint16_t> marks(items.size());
  for (const Listing& listing : listings_) {
    const bool is_sure = listing.index.mark_listed(listing.tag(), items, marks, mark, false);
    if (is_sure && (listing.seen.detail() & is_complete) != 0) {
      found.read_in_full.push_back(listing.pool->node);
    }
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (marks[i] != 0) found.of_items[i] = marks[i] == mark.in_pool ? Tier::memory : Tier::disk;
      // The next pool may have in memory what this node has only on disk.
      if (marks[i] == mark.on_disk) marks[i] = 0;
    }
  }
  return found;
}

View::Located View::locate(std::span<const Item> items,
                           std::span<const std::uint64_t> part_bytes) const {
  Located located{{{}, {}, {}, true}};
  std::size_t whole = 0;
  std::size_t whole_extents = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!locate(items[i], part_bytes[items[i].part], located)) break;
    if (i + 1 != items.size() && items[i + 1].block == items[i].block) continue;
    whole = i + 1;
    whole_extents = located.grant.extents.size();
  }
  located.grant.items.assign(items.begin(), items.begin() + static_cast<std::ptrdiff_t>(whole));
  located.grant.places.resize(whole);
  located.grant.extents.resize(whole_extents);
  located.holders.resize(whole);
  located.entries.resize(whole);
  return located;
}

/// The links may be another part's by now. That shows in `is_unchanged`, and until then every
/// offset is checked.
bool View::locate(const Item& item, std::uint64_t size_bytes, Located& located) const {
  for (std::size_t i = 0; i < listings_.size(); ++i) {
    const Listing& listing = listings_[i];
    const auto seen = listing.index.find(item.key, name_of(listing.tag(), item.part));
    if (seen && !seen->exists()) continue;
    if (!seen || seen->value == 0) return false;

    const Location location = Location::unpack(seen->value);
    std::uint64_t offset = location.offset;
    std::uint64_t slot_bytes = size_bytes;
    const std::size_t first_extent = located.grant.extents.size();
    const std::span<std::byte> memory = listing.pool->memory->bytes();
    for (std::uint64_t done = 0; done < size_bytes; done += slot_bytes) {
      const std::uint64_t slot = offset;
      if (location.has_links && (done == 0 || done + slot_bytes < size_bytes)) {
        const auto link = listing.index.find({0, slot}, link_entry);
        if (!link || link->detail() < page_bytes) return false;
        if (done == 0) slot_bytes = link->detail();
        offset = link->value;
      }
      if (slot > memory.size() || slot_bytes > memory.size() - slot) return false;
      located.grant.extents.push_back(&memory[slot]);
    }
    located.grant.places.push_back({first_extent, static_cast<std::uint32_t>(slot_bytes)});
    located.holders.push_back(static_cast<Holder>(i + 1));
    located.entries.push_back(*seen);
    return true;
  }
  return false;
}

/// The cache's tag is checked too, since a reset frees slots without erasing their entries.
bool View::is_unchanged(const Located& located, std::size_t first, std::size_t end) const {
  std::atomic_thread_fence(std::memory_order_acquire);
  for (std::size_t i = first; i < end; ++i) {
    const Listing& listing = listings_[located.holders[i] - 1];
    const Item& item = located.grant.items[i];
    if (listing.index.find(item.key, name_of(listing.tag(), item.part)) != located.entries[i]) {
      return false;
    }
    if (i != first && located.holders[i] == located.holders[i - 1]) continue;
    const auto cache = listing.index.find(setup_.identity, listing.name);
    if (!cache || cache->detail() % tag_limit != listing.tag()) return false;
  }
  return true;
}

}  // namespace kvactor::core::shared_index
