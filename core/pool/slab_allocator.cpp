#include "core/pool/slab_allocator.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "core/assert.hpp"

namespace kvactor::core {
namespace {

constexpr Pool::Owner nobody = std::numeric_limits<Pool::Owner>::max();

std::uint64_t slabs_beyond(std::uint64_t slots, std::uint64_t gaps, std::uint32_t per_slab) {
  return slots > gaps ? divide_up(slots - gaps, per_slab) : 0;
}

}  // namespace

Pool::Pool(std::span<std::byte> memory)
    : memory_(memory),
      geometry_(memory.size()),
      generations_(memory),
      slabs_(geometry_.slabs()),
      free_slabs_(geometry_.slabs()) {
  // Lowest first, the order in which the pool is faulted in.
  std::iota(free_slabs_.rbegin(), free_slabs_.rend(), 0);
}

Pool::ClassId Pool::size_class(std::uint32_t slot_bytes) {
  auto found = std::ranges::find(classes_, slot_bytes, &SizeClass::slot_bytes);
  if (found == classes_.end()) {
    found = classes_.emplace(found);
    found->slot_bytes = slot_bytes;
    found->per_slab = geometry_.slab_bytes() / slot_bytes;
  }
  return static_cast<ClassId>(found - classes_.begin());
}

bool Pool::has_room(std::span<const Need> needs) const {
  std::uint64_t slabs = 0;
  for (const Need& need : needs) {
    const SizeClass& sized = classes_[need.size_class];
    slabs += slabs_beyond(need.slots, sized.gaps, sized.per_slab);
  }
  return slabs <= free_slabs_.size();
}

bool Pool::could_have_room(std::span<const Need> needs) const {
  std::uint64_t slabs = 0;
  for (const Need& need : needs) {
    const SizeClass& sized = classes_[need.size_class];
    const std::uint64_t gaps = sized.held_slabs * sized.per_slab - sized.held_slots;
    slabs += slabs_beyond(need.slots, gaps, sized.per_slab);
  }
  return slabs <= slabs_.size() - held_slabs_;
}

Pool::Offset Pool::take(ClassId size_class, Owner owner) {
  SizeClass& sized = classes_[size_class];
  if (sized.open_held.empty() && sized.open_movable.empty()) cut_slab(size_class);
  const SlabId id = (sized.open_held.empty() ? sized.open_movable : sized.open_held).back();
  Slab& slab = slabs_[id];
  if (slab.gaps.size() == 1) unlist(id);
  const std::uint16_t index = slab.gaps.back();
  slab.gaps.pop_back();
  --sized.gaps;
  slab.owners[index] = owner;
  const Offset slot = Offset{id} * geometry_.slab_bytes() + Offset{index} * sized.slot_bytes;
  hold(slot);
  return slot;
}

void Pool::hold(Offset slot) {
  const SlabId id = slab_of(slot);
  Slab& slab = slabs_[id];
  SizeClass& sized = classes_[slab.size_class];
  ++sized.held_slots;
  if (slab.held != 0) {
    ++slab.held;
    return;
  }
  unlist(id);
  slab.held = 1;
  list(id);
  ++sized.held_slabs;
  ++held_slabs_;
}

void Pool::let_go(Offset slot) {
  const SlabId id = slab_of(slot);
  Slab& slab = slabs_[id];
  KVACTOR_ASSERT(slab.held != 0);
  SizeClass& sized = classes_[slab.size_class];
  --sized.held_slots;
  if (slab.held != 1) {
    --slab.held;
    return;
  }
  unlist(id);
  slab.held = 0;
  list(id);
  --sized.held_slabs;
  --held_slabs_;
}

void Pool::free(Offset slot) {
  const SlabId id = slab_of(slot);
  Slab& slab = slabs_[id];
  SizeClass& sized = classes_[slab.size_class];
  const auto index = static_cast<std::uint16_t>(slot % geometry_.slab_bytes() / sized.slot_bytes);
  KVACTOR_ASSERT(slab.owners[index] != nobody);
  generations_.raise(slot);
  slab.owners[index] = nobody;
  slab.gaps.push_back(index);
  ++sized.gaps;
  if (slab.gaps.size() == 1) list(id);
  if (slab.gaps.size() == sized.per_slab) {
    unlist(id);
    free_slab(id);
  }
}

bool Pool::compact(std::span<const Need> needs, std::uint32_t spare_slabs, Moved moved) {
  constexpr std::size_t candidates = 64;
  for (ClassId id = 0; id < classes_.size(); ++id) {
    const SizeClass& sized = classes_[id];
    const auto need = std::ranges::find(needs, id, &Need::size_class);
    const std::uint64_t wanted = need == needs.end() ? 0 : need->slots;
    if (sized.gaps < wanted + std::uint64_t{spare_slabs} * sized.per_slab) continue;
    if (sized.open_movable.empty()) continue;
    const auto sample =
        std::span(sized.open_movable).first(std::min(candidates, sized.open_movable.size()));
    vacate(std::ranges::max(sample, {}, [this](SlabId slab) { return slabs_[slab].gaps.size(); }),
           moved);
    return true;
  }
  return false;
}

void Pool::vacate(SlabId id, Moved moved) {
  unlist(id);
  const Slab& slab = slabs_[id];
  const std::uint32_t slot_bytes = classes_[slab.size_class].slot_bytes;
  for (std::size_t index = 0; index < slab.owners.size(); ++index) {
    const Owner owner = slab.owners[index];
    if (owner == nobody) continue;
    const Offset from = Offset{id} * geometry_.slab_bytes() + index * slot_bytes;
    const Offset to = take(slab.size_class, owner);
    std::memcpy(address(to), address(from), slot_bytes);
    let_go(to);
    generations_.raise(from);
    moved(owner, from, to);
  }
  free_slab(id);
}

void Pool::cut_slab(ClassId size_class) {
  KVACTOR_ASSERT(!free_slabs_.empty());
  const SlabId id = free_slabs_.back();
  SizeClass& sized = classes_[size_class];
  Slab& slab = slabs_[id];
  slab.size_class = size_class;
  slab.owners.assign(sized.per_slab, nobody);
  slab.gaps.resize(sized.per_slab);
  std::iota(slab.gaps.rbegin(), slab.gaps.rend(), std::uint16_t{0});
  free_slabs_.pop_back();
  sized.gaps += sized.per_slab;
  list(id);
}

void Pool::free_slab(SlabId id) {
  Slab& slab = slabs_[id];
  KVACTOR_ASSERT(slab.held == 0);
  classes_[slab.size_class].gaps -= slab.gaps.size();
  slab = Slab();
  free_slabs_.push_back(id);
}

std::vector<Pool::SlabId>& Pool::open_list(const Slab& slab) {
  SizeClass& sized = classes_[slab.size_class];
  return slab.held != 0 ? sized.open_held : sized.open_movable;
}

void Pool::list(SlabId id) {
  Slab& slab = slabs_[id];
  if (slab.gaps.empty()) return;
  std::vector<SlabId>& open = open_list(slab);
  slab.position = static_cast<std::uint32_t>(open.size());
  open.push_back(id);
}

void Pool::unlist(SlabId id) {
  const Slab& slab = slabs_[id];
  if (slab.gaps.empty()) return;
  std::vector<SlabId>& open = open_list(slab);
  KVACTOR_ASSERT(open[slab.position] == id);
  open[slab.position] = open.back();
  slabs_[open.back()].position = slab.position;
  open.pop_back();
}

}  // namespace kvactor::core
