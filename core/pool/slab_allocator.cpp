#include "core/pool/slab_allocator.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include "core/assert.hpp"

namespace kvactor::core {
namespace {

constexpr SlabAllocator::Tag no_tag = std::numeric_limits<SlabAllocator::Tag>::max();

std::uint64_t slabs_beyond(std::uint64_t slots, std::uint64_t free_slots, std::uint32_t per_slab) {
  return slots > free_slots ? divide_up(slots - free_slots, per_slab) : 0;
}

}  // namespace

SlabAllocator::SlabAllocator(std::span<std::byte> memory)
    : memory_(memory),
      geometry_(memory.size()),
      generations_(memory),
      slabs_(geometry_.slabs()),
      free_slabs_(geometry_.slabs()) {
  list_free_slabs();
}

void SlabAllocator::set_stripes(NumaStripes stripes) {
  KVACTOR_ASSERT(classes_.empty());
  stripes_ = std::move(stripes);
  list_free_slabs();
}

void SlabAllocator::list_free_slabs() {
  free_by_zone_.assign(std::max<std::size_t>(stripes_.nodes.size(), 1), {});
  // The lowest slab is used first, since the pool's pages are faulted in from the start.
  for (SlabId id = geometry_.slabs(); id-- != 0;) free_by_zone_[zone_of(id)].push_back(id);
}

SlabAllocator::ClassId SlabAllocator::size_class(std::uint32_t slot_bytes) {
  auto found = std::ranges::find(classes_, slot_bytes, &SizeClass::slot_bytes);
  if (found == classes_.end()) {
    found = classes_.emplace(found);
    found->slot_bytes = slot_bytes;
    found->per_slab = geometry_.slab_bytes() / slot_bytes;
    found->open_by_zone.resize(free_by_zone_.size());
  }
  return static_cast<ClassId>(found - classes_.begin());
}

bool SlabAllocator::has_room(std::span<const Need> needs) const {
  std::uint64_t slabs = 0;
  for (const Need& need : needs) {
    const SizeClass& sized = classes_[need.size_class];
    slabs += slabs_beyond(need.slots, sized.free_slots, sized.per_slab);
  }
  return slabs <= free_slabs_;
}

bool SlabAllocator::could_have_room(std::span<const Need> needs) const {
  std::uint64_t slabs = 0;
  for (const Need& need : needs) {
    const SizeClass& sized = classes_[need.size_class];
    const std::uint64_t free_slots = sized.pinned_slabs * sized.per_slab - sized.pinned_slots;
    slabs += slabs_beyond(need.slots, free_slots, sized.per_slab);
  }
  return slabs <= slabs_.size() - pinned_slabs_;
}

std::optional<SlabAllocator::ZoneId> SlabAllocator::zone_with_room(
    std::optional<NumaNode> node, std::span<const Need> needs) const {
  const auto found = node ? std::ranges::find(stripes_.nodes, *node) : stripes_.nodes.end();
  if (found == stripes_.nodes.end()) return std::nullopt;
  const auto zone = static_cast<ZoneId>(found - stripes_.nodes.begin());
  std::uint64_t slabs = 0;
  for (const Need& need : needs) {
    const SizeClass& sized = classes_[need.size_class];
    slabs += slabs_beyond(need.slots, sized.open_by_zone[zone].free_slots, sized.per_slab);
  }
  return slabs <= free_by_zone_[zone].size() ? std::optional(zone) : std::nullopt;
}

/// Free slots in any zone come before a free slab, since `has_room` counts on that.
SlabAllocator::ZoneId SlabAllocator::any_zone_for(const SizeClass& sized) const {
  if (free_by_zone_.size() == 1) return 0;
  const auto open = std::ranges::find_if(sized.open_by_zone, [](const OpenSlabs& slabs) {
    return !slabs.pinned.empty() || !slabs.movable.empty();
  });
  if (open != sized.open_by_zone.end()) return open - sized.open_by_zone.begin();
  const auto next_slab = [this](const std::vector<SlabId>& slabs) {
    return slabs.empty() ? geometry_.slabs() : slabs.back();
  };
  return std::ranges::min_element(free_by_zone_, {}, next_slab) - free_by_zone_.begin();
}

SlabAllocator::Offset SlabAllocator::take(ClassId size_class, Tag tag, std::optional<ZoneId> zone) {
  const SizeClass& sized = classes_[size_class];
  if (!zone) zone = any_zone_for(sized);
  const OpenSlabs& open = sized.open_by_zone[*zone];
  if (open.pinned.empty() && open.movable.empty()) cut_slab(size_class, *zone);
  const SlabId id = (open.pinned.empty() ? open.movable : open.pinned).back();
  Slab& slab = slabs_[id];
  if (slab.free_slots.size() == 1) remove_from_open_list(id);
  const std::uint16_t index = slab.free_slots.back();
  slab.free_slots.pop_back();
  count_free_slots(id, -1);
  slab.tags[index] = tag;
  const Offset slot = Offset{id} * geometry_.slab_bytes() + Offset{index} * sized.slot_bytes;
  pin(slot);
  return slot;
}

void SlabAllocator::pin(Offset slot) {
  const SlabId id = slab_of(slot);
  Slab& slab = slabs_[id];
  SizeClass& sized = classes_[slab.size_class];
  ++sized.pinned_slots;
  if (slab.pinned != 0) {
    ++slab.pinned;
    return;
  }
  remove_from_open_list(id);
  slab.pinned = 1;
  add_to_open_list(id);
  ++sized.pinned_slabs;
  ++pinned_slabs_;
}

void SlabAllocator::unpin(Offset slot) {
  const SlabId id = slab_of(slot);
  Slab& slab = slabs_[id];
  KVACTOR_ASSERT(slab.pinned != 0);
  SizeClass& sized = classes_[slab.size_class];
  --sized.pinned_slots;
  if (slab.pinned != 1) {
    --slab.pinned;
    return;
  }
  remove_from_open_list(id);
  slab.pinned = 0;
  add_to_open_list(id);
  --sized.pinned_slabs;
  --pinned_slabs_;
}

void SlabAllocator::free(Offset slot) {
  const SlabId id = slab_of(slot);
  Slab& slab = slabs_[id];
  const SizeClass& sized = classes_[slab.size_class];
  const auto index = static_cast<std::uint16_t>(slot % geometry_.slab_bytes() / sized.slot_bytes);
  KVACTOR_ASSERT(slab.tags[index] != no_tag);
  generations_.raise(slot);
  slab.tags[index] = no_tag;
  slab.free_slots.push_back(index);
  count_free_slots(id, 1);
  if (slab.free_slots.size() == 1) add_to_open_list(id);
  if (slab.free_slots.size() == sized.per_slab) {
    remove_from_open_list(id);
    free_slab(id);
  }
}

bool SlabAllocator::compact(std::span<const Need> needs, std::uint32_t spare_slabs, Moved moved) {
  constexpr std::size_t candidates = 64;
  for (ClassId id = 0; id < classes_.size(); ++id) {
    const SizeClass& sized = classes_[id];
    const auto need = std::ranges::find(needs, id, &Need::size_class);
    const std::uint64_t wanted = need == needs.end() ? 0 : need->slots;
    if (sized.free_slots < wanted + std::uint64_t{spare_slabs} * sized.per_slab) continue;
    const std::vector<SlabId>& movable =
        std::ranges::max_element(sized.open_by_zone, {}, [](const OpenSlabs& open) {
          return open.movable.size();
        })->movable;
    if (movable.empty()) continue;
    const auto sample = std::span(movable).first(std::min(candidates, movable.size()));
    vacate(std::ranges::max(sample, {},
                            [this](SlabId slab) { return slabs_[slab].free_slots.size(); }),
           moved);
    return true;
  }
  return false;
}

void SlabAllocator::vacate(SlabId id, Moved moved) {
  remove_from_open_list(id);
  const Slab& slab = slabs_[id];
  const std::uint32_t slot_bytes = classes_[slab.size_class].slot_bytes;
  for (std::size_t index = 0; index < slab.tags.size(); ++index) {
    const Tag tag = slab.tags[index];
    if (tag == no_tag) continue;
    const Offset from = Offset{id} * geometry_.slab_bytes() + index * slot_bytes;
    const Offset to = take(slab.size_class, tag);
    std::memcpy(address(to), address(from), slot_bytes);
    unpin(to);
    generations_.raise(from);
    moved(tag, from, to);
  }
  free_slab(id);
}

void SlabAllocator::cut_slab(ClassId size_class, ZoneId zone) {
  KVACTOR_ASSERT(!free_by_zone_[zone].empty());
  const SlabId id = free_by_zone_[zone].back();
  const SizeClass& sized = classes_[size_class];
  Slab& slab = slabs_[id];
  slab.size_class = size_class;
  slab.tags.assign(sized.per_slab, no_tag);
  slab.free_slots.resize(sized.per_slab);
  std::iota(slab.free_slots.rbegin(), slab.free_slots.rend(), std::uint16_t{0});
  free_by_zone_[zone].pop_back();
  --free_slabs_;
  count_free_slots(id, sized.per_slab);
  add_to_open_list(id);
}

void SlabAllocator::free_slab(SlabId id) {
  Slab& slab = slabs_[id];
  KVACTOR_ASSERT(slab.pinned == 0);
  count_free_slots(id, -std::ssize(slab.free_slots));
  slab = Slab();
  free_by_zone_[zone_of(id)].push_back(id);
  ++free_slabs_;
}

void SlabAllocator::count_free_slots(SlabId id, std::int64_t change) {
  SizeClass& sized = classes_[slabs_[id].size_class];
  sized.free_slots += change;
  sized.open_by_zone[zone_of(id)].free_slots += change;
}

std::vector<SlabAllocator::SlabId>& SlabAllocator::open_list(SlabId id) {
  const Slab& slab = slabs_[id];
  OpenSlabs& open = classes_[slab.size_class].open_by_zone[zone_of(id)];
  return slab.pinned != 0 ? open.pinned : open.movable;
}

void SlabAllocator::add_to_open_list(SlabId id) {
  Slab& slab = slabs_[id];
  if (slab.free_slots.empty()) return;
  std::vector<SlabId>& open = open_list(id);
  slab.position = static_cast<std::uint32_t>(open.size());
  open.push_back(id);
}

void SlabAllocator::remove_from_open_list(SlabId id) {
  const Slab& slab = slabs_[id];
  if (slab.free_slots.empty()) return;
  std::vector<SlabId>& open = open_list(id);
  KVACTOR_ASSERT(open[slab.position] == id);
  open[slab.position] = open.back();
  slabs_[open.back()].position = slab.position;
  open.pop_back();
}

}  // namespace kvactor::core
