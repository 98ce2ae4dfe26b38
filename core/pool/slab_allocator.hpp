#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/pool/geometry.hpp"

namespace kvactor::core {

/// The words behind a pool's slabs, as its owner and any process that has mapped it see them.
class Generations {
 public:
  explicit Generations(std::span<std::byte> pool)
      : words_(reinterpret_cast<std::uint64_t*>(pool.data() + Geometry(pool.size()).data_bytes())) {
  }

  /// Changes when the slot is freed, to a value that it never had, so that a reader without a hold
  /// can check a copy afterwards. Tiny slots share the generation of their page.
  [[nodiscard]] std::uint64_t of(std::uint64_t slot) const {
    return std::atomic_ref(words_[slot / page_bytes]).load(std::memory_order_acquire);
  }
  /// The slot's next bytes are written by a lane that a message has woken, so they follow this.
  void raise(std::uint64_t slot) {
    std::atomic_ref(words_[slot / page_bytes]).store(++last_, std::memory_order_release);
  }

 private:
  std::uint64_t* words_;
  std::uint64_t last_ = 0;
};

/// The host pool's allocator. A slab is either free or cut into the slots of one size class, and
/// is free again as soon as its last slot is.
///
/// A slot is held while a copy may touch it. One that is not held can be moved.
class Pool {
 public:
  /// From the start of the pool, so that it means the same in every process that maps it.
  using Offset = std::uint64_t;
  using ClassId = std::uint32_t;
  using Owner = std::uint32_t;

  struct Need {
    ClassId size_class = 0;
    std::uint64_t slots = 0;
  };
  using Moved = absl::FunctionRef<void(Owner, Offset from, Offset to)>;

  /// `memory` must be zeros, aligned to a page, and outlive the pool.
  explicit Pool(std::span<std::byte> memory);

  [[nodiscard]] const Geometry& geometry() const { return geometry_; }
  [[nodiscard]] std::byte* address(Offset slot) const { return memory_.data() + slot; }
  [[nodiscard]] std::size_t free_slabs() const { return free_slabs_.size(); }

  ClassId size_class(std::uint32_t slot_bytes);

  /// `needs` names each class at most once.
  [[nodiscard]] bool has_room(std::span<const Need> needs) const;
  /// Whether there would be room if every slot that is not held were freed.
  [[nodiscard]] bool could_have_room(std::span<const Need> needs) const;

  /// Requires room. The slot starts out held.
  Offset take(ClassId size_class, Owner owner);
  void hold(Offset slot);
  void let_go(Offset slot);
  /// Requires a slot that is not held.
  void free(Offset slot);

  /// Frees a slab for `needs` by moving its slots into the gaps of others, in a class whose gaps
  /// add up to at least `spare_slabs`. This is what keeps a few hot small blocks from tying up the
  /// pool.
  bool compact(std::span<const Need> needs, std::uint32_t spare_slabs, Moved moved);

  [[nodiscard]] std::uint64_t generation(Offset slot) const { return generations_.of(slot); }

 private:
  using SlabId = std::uint32_t;

  struct Slab {
    ClassId size_class = 0;
    std::uint32_t held = 0;
    /// Its index in its class's list of open slabs, while it is on one.
    std::uint32_t position = 0;
    std::vector<Owner> owners;
    std::vector<std::uint16_t> gaps;
  };

  struct SizeClass {
    std::uint32_t slot_bytes = 0;
    std::uint32_t per_slab = 0;
    std::uint64_t gaps = 0;
    std::uint64_t held_slots = 0;
    std::uint64_t held_slabs = 0;
    /// Slabs with a gap. New slots go to held ones first, which leaves more slabs movable.
    std::vector<SlabId> open_held;
    std::vector<SlabId> open_movable;
  };

  [[nodiscard]] SlabId slab_of(Offset slot) const {
    return static_cast<SlabId>(slot / geometry_.slab_bytes());
  }

  void cut_slab(ClassId size_class);
  void free_slab(SlabId id);
  void vacate(SlabId id, Moved moved);
  std::vector<SlabId>& open_list(const Slab& slab);
  void list(SlabId id);
  void unlist(SlabId id);

  std::span<std::byte> memory_;
  Geometry geometry_;
  Generations generations_;
  std::vector<Slab> slabs_;
  std::vector<SlabId> free_slabs_;
  std::vector<SizeClass> classes_;
  std::uint64_t held_slabs_ = 0;
};

}  // namespace kvactor::core
