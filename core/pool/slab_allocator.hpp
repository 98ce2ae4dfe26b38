#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/pool/generations.hpp"
#include "core/pool/geometry.hpp"
#include "core/pool/numa_stripes.hpp"

namespace kvactor::core {

/// Hands out the pool's memory as slots. A slab is either free or cut into the slots of one size
/// class, and is free again as soon as its last slot is.
///
/// A slot is pinned while a copy may touch it. A slot that is not pinned can be moved.
///
/// The slabs on one NUMA node are a zone. A pool that is not spread over nodes is a single zone.
class SlabAllocator {
 public:
  /// From the start of the pool, so that it means the same in every process that maps it.
  using Offset = std::uint64_t;
  using ClassId = std::uint32_t;
  /// The caller's number for what a slot holds. `compact` reports it when the slot is moved.
  using Tag = std::uint32_t;
  using ZoneId = std::size_t;

  struct Need {
    ClassId size_class = 0;
    std::uint64_t slots = 0;
  };
  using Moved = absl::FunctionRef<void(Tag, Offset from, Offset to)>;

  /// `memory` must be zeros, aligned to a page, and outlive the pool.
  explicit SlabAllocator(std::span<std::byte> memory);
  /// Divides the slabs into zones. Requires that there is no size class yet.
  void set_stripes(NumaStripes stripes);

  [[nodiscard]] const Geometry& geometry() const { return geometry_; }
  [[nodiscard]] std::byte* address(Offset slot) const { return memory_.data() + slot; }
  [[nodiscard]] std::size_t free_slabs() const { return free_slabs_; }

  ClassId size_class(std::uint32_t slot_bytes);

  /// `needs` names each class at most once.
  [[nodiscard]] bool has_room(std::span<const Need> needs) const;
  /// Whether there would be room if every slot that is not pinned were freed.
  [[nodiscard]] bool could_have_room(std::span<const Need> needs) const;
  /// The zone on this node, if it has room for all of `needs` by itself.
  [[nodiscard]] std::optional<ZoneId> zone_with_room(std::optional<NumaNode> node,
                                                     std::span<const Need> needs) const;

  /// Requires room, in `zone` if that is set. The slot starts out pinned.
  Offset take(ClassId size_class, Tag tag, std::optional<ZoneId> zone = std::nullopt);
  void pin(Offset slot);
  void unpin(Offset slot);
  /// Requires a slot that is not pinned.
  void free(Offset slot);

  /// Frees a slab for `needs` by moving its slots into other slabs of its class, if that class
  /// has at least `spare_slabs` worth of free slots. This keeps a few hot small blocks from tying
  /// up the pool. Returns whether a slab was freed.
  bool compact(std::span<const Need> needs, std::uint32_t spare_slabs, Moved moved);

  [[nodiscard]] std::uint64_t generation(Offset slot) const { return generations_.of(slot); }

 private:
  using SlabId = std::uint32_t;

  struct Slab {
    ClassId size_class = 0;
    std::uint32_t pinned = 0;
    /// The slab's index in its list of `OpenSlabs`, while it has a free slot.
    std::uint32_t position = 0;
    std::vector<Tag> tags;
    std::vector<std::uint16_t> free_slots;
  };

  /// The slabs of one class and zone that have a free slot.
  struct OpenSlabs {
    /// Those with a pin are filled first, so that more stay movable.
    std::vector<SlabId> pinned;
    std::vector<SlabId> movable;
    std::uint64_t free_slots = 0;
  };

  struct SizeClass {
    std::uint32_t slot_bytes = 0;
    std::uint32_t per_slab = 0;
    std::uint64_t free_slots = 0;
    std::uint64_t pinned_slots = 0;
    std::uint64_t pinned_slabs = 0;
    std::vector<OpenSlabs> open_by_zone;
  };

  [[nodiscard]] SlabId slab_of(Offset slot) const {
    return static_cast<SlabId>(slot / geometry_.slab_bytes());
  }

  [[nodiscard]] ZoneId zone_of(SlabId id) const {
    return stripes_.index_at(Offset{id} * geometry_.slab_bytes());
  }

  [[nodiscard]] ZoneId any_zone_for(const SizeClass& sized) const;
  void list_free_slabs();
  void cut_slab(ClassId size_class, ZoneId zone);
  void free_slab(SlabId id);
  void vacate(SlabId id, Moved moved);
  void count_free_slots(SlabId id, std::int64_t change);
  std::vector<SlabId>& open_list(SlabId id);
  void add_to_open_list(SlabId id);
  void remove_from_open_list(SlabId id);

  std::span<std::byte> memory_;
  Geometry geometry_;
  Generations generations_;
  std::vector<Slab> slabs_;
  NumaStripes stripes_;
  std::vector<std::vector<SlabId>> free_by_zone_;
  std::size_t free_slabs_;
  std::vector<SizeClass> classes_;
  std::uint64_t pinned_slabs_ = 0;
};

}  // namespace kvactor::core
