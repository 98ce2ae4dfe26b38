#include "core/pool/slab_allocator.hpp"

#include <array>
#include <iterator>
#include <limits>
#include <map>
#include <random>
#include <set>

#include "core/model/limits.hpp"
#include "tests/core/copy/pages.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using core::Fit;
using core::Geometry;
using core::page_bytes;
using core::SlabAllocator;

TEST_CASE("the slabs and their generations fit in the pool, and leave little of it over") {
  for (std::uint64_t size = 0; size < 4096_GiB; size += size / 7 + 1001) {
    CAPTURE(size);
    const Geometry geometry(size);
    const std::uint64_t used = geometry.data_bytes() + geometry.data_bytes() / page_bytes * 8;
    REQUIRE(geometry.slab_bytes() % page_bytes == 0);
    REQUIRE(used <= size);
    REQUIRE(size - used < geometry.slab_bytes() + page_bytes);
  }
}

TEST_CASE("a part of any size gets whole pages, and wastes little more than its last one") {
  for (std::uint64_t pool_bytes = 64_KiB; pool_bytes <= 256_MiB; pool_bytes *= 2) {
    const Geometry geometry(pool_bytes);
    for (std::uint64_t pages = 1; pages <= core::max_part_bytes / page_bytes;
         pages += 1 + pages / 1500 * 97) {
      CAPTURE(pool_bytes, pages);
      const Fit fit = geometry.fit(pages * page_bytes - 1);
      REQUIRE(fit.slot_bytes % page_bytes == 0);
      REQUIRE(fit.slot_bytes <= geometry.slab_bytes());
      REQUIRE(fit.slots == core::divide_up(pages * page_bytes, fit.slot_bytes));
      const std::uint64_t per_slab = geometry.slab_bytes() / fit.slot_bytes;
      const std::uint64_t cost_bytes = std::uint64_t{fit.slots} * geometry.slab_bytes() / per_slab;
      REQUIRE(cost_bytes <= pages * page_bytes * 110 / 100);
    }
  }
}

TEST_CASE("tiny parts pack, and never share a cache line") {
  for (std::uint64_t size = 1; size <= page_bytes; ++size) {
    const Fit fit = Geometry(1_GiB).fit(size);
    REQUIRE(fit.slots == 1);
    REQUIRE(fit.slot_bytes == core::round_up(size, 64));
  }
}

TEST_CASE("a pool sized for some blocks holds them, and one a tenth smaller does not") {
  for (const std::uint64_t blocks : {1, 3, 100, 4097, 1'000'000}) {
    for (const std::uint64_t size : {1, 100, 2049, 4096, 4097, 70'000, 2 << 20, 37'000'001}) {
      CAPTURE(blocks, size);
      const std::uint64_t pool_bytes = core::pool_bytes_for(blocks, size);
      CHECK(Geometry(pool_bytes).holds(blocks, {&size, 1}));
      CHECK_FALSE(Geometry(pool_bytes - pool_bytes / 10 - page_bytes).holds(blocks, {&size, 1}));
    }
  }
}

TEST_CASE("no pool is sized for more than an address space") {
  constexpr auto none = std::numeric_limits<std::uint64_t>::max();
  CHECK(core::pool_bytes_for(none, 1) == none);
  CHECK(core::pool_bytes_for(std::uint64_t{1} << 40U, 1_GiB) == none);
}

/// An allocator beside a record of its slots, against which every call is checked.
class CheckedAllocator {
 public:
  CheckedAllocator(std::uint64_t seed, core::NumaStripes stripes)
      : random_(seed), stripes_(std::move(stripes)) {
    allocator_.set_stripes(stripes_);
  }

  void step(bool growing) {
    const std::uint64_t dice = random_() % 10;
    if (slots_.empty() || dice < (growing ? 5U : 1U)) {
      take();
    } else if (dice < 9) {
      const auto slot = any_slot();
      if (slot->second.pinned) {
        unpin(slot);
      } else if (dice == 8) {
        allocator_.pin(slot->first);
        slot->second.pinned = true;
      } else {
        free(slot);
      }
    } else {
      compact();
    }
  }

  void free_all() {
    while (!slots_.empty()) {
      if (slots_.begin()->second.pinned) unpin(slots_.begin());
      free(slots_.begin());
    }
  }

  [[nodiscard]] const SlabAllocator& allocator() const { return allocator_; }
  [[nodiscard]] std::size_t moves() const { return moves_; }
  [[nodiscard]] std::size_t refusals() const { return refusals_; }

 private:
  struct Slot {
    std::uint32_t size_bytes = 0;
    SlabAllocator::Tag tag = 0;
    bool pinned = false;
  };
  using Slots = std::map<SlabAllocator::Offset, Slot>;

  Slots::iterator any_slot() {
    return std::next(slots_.begin(), static_cast<std::ptrdiff_t>(random_() % slots_.size()));
  }

  void take() {
    constexpr std::array<std::uint32_t, 5> sizes{192, 1088, 4096, 12288, 16384};
    const std::uint32_t size = sizes[random_() % sizes.size()];
    const SlabAllocator::Need need{allocator_.size_class(size), 1 + random_() % 3};
    if (!allocator_.has_room({&need, 1})) {
      ++refusals_;
      return;
    }
    REQUIRE(allocator_.could_have_room({&need, 1}));
    const auto node = static_cast<core::NumaNode>(tag_ % 4);
    const auto zone = allocator_.zone_with_room(node, {&need, 1});
    for (std::uint64_t i = 0; i < need.slots; ++i) {
      ++tag_;
      const auto slot = record(allocator_.take(need.size_class, tag_, zone), {size, tag_, true});
      if (zone) REQUIRE(stripes_.nodes[stripes_.index_at(slot->first)] == node);
      stamp(allocator_.address(slot->first), size, tag_);
      if (random_() % 8 != 0) unpin(slot);
    }
  }

  Slots::iterator record(SlabAllocator::Offset at, const Slot& slot) {
    REQUIRE(at + slot.size_bytes <= allocator_.geometry().data_bytes());
    REQUIRE(at % (slot.size_bytes >= page_bytes ? page_bytes : 64) == 0);
    const auto next = slots_.lower_bound(at);
    if (next != slots_.end()) REQUIRE(at + slot.size_bytes <= next->first);
    if (next != slots_.begin()) {
      REQUIRE(std::prev(next)->first + std::prev(next)->second.size_bytes <= at);
    }
    generations_[at].insert(allocator_.generation(at));
    return slots_.emplace_hint(next, at, slot);
  }

  void forget(Slots::iterator slot) {
    REQUIRE(generations_[slot->first].insert(allocator_.generation(slot->first)).second);
    slots_.erase(slot);
  }

  void unpin(Slots::iterator slot) {
    allocator_.unpin(slot->first);
    slot->second.pinned = false;
  }

  void free(Slots::iterator slot) {
    REQUIRE(has_stamp(allocator_.address(slot->first), slot->second.size_bytes, slot->second.tag));
    allocator_.free(slot->first);
    forget(slot);
  }

  void compact() {
    const std::size_t before = allocator_.free_slabs();
    const bool freed = allocator_.compact(
        {}, 1,
        [this](SlabAllocator::Tag tag, SlabAllocator::Offset from, SlabAllocator::Offset to) {
          const auto slot = slots_.find(from);
          REQUIRE(slot != slots_.end());
          REQUIRE(slot->second.tag == tag);
          REQUIRE_FALSE(slot->second.pinned);
          record(to, slot->second);
          forget(slot);
          ++moves_;
        });
    REQUIRE(allocator_.free_slabs() == before + (freed ? 1 : 0));
  }

  std::mt19937_64 random_;
  core::NumaStripes stripes_;
  Pages memory_{1_MiB};
  SlabAllocator allocator_{memory_.bytes()};
  Slots slots_;
  std::map<SlabAllocator::Offset, std::set<std::uint64_t>> generations_;
  SlabAllocator::Tag tag_ = 0;
  std::size_t moves_ = 0;
  std::size_t refusals_ = 0;
};

TEST_CASE("slots never overlap, keep their bytes and all come back, whatever the order of calls") {
  const std::uint64_t seed = GENERATE(range(0, 6));
  const auto stripes = GENERATE(core::NumaStripes(), core::NumaStripes{{0, 2, 3}, 64_KiB});
  CAPTURE(seed, stripes.nodes);
  CheckedAllocator checked(seed, stripes);
  for (int step = 0; step < 6000; ++step) checked.step(step / 500 % 2 == 0);
  CHECK(checked.moves() > 0);
  CHECK(checked.refusals() > 0);
  checked.free_all();
  CHECK(checked.allocator().free_slabs() == checked.allocator().geometry().slabs());
}

TEST_CASE("a pinned slot keeps its whole slab from other sizes, and nothing more") {
  Pages memory(1_MiB);
  SlabAllocator allocator(memory.bytes());
  const SlabAllocator::ClassId large = allocator.size_class(allocator.geometry().slab_bytes());
  const SlabAllocator::Need all{large, allocator.geometry().slabs()};
  const SlabAllocator::Need the_rest{large, all.slots - 1};

  const SlabAllocator::Offset slot = allocator.take(allocator.size_class(64), 0);
  CHECK_FALSE(allocator.could_have_room({&all, 1}));
  CHECK(allocator.has_room({&the_rest, 1}));
  allocator.unpin(slot);
  CHECK(allocator.could_have_room({&all, 1}));
  CHECK_FALSE(allocator.has_room({&all, 1}));
  allocator.free(slot);
  CHECK(allocator.has_room({&all, 1}));
}

TEST_CASE("a pool without memory has room for nothing") {
  SlabAllocator allocator({});
  const SlabAllocator::Need need{allocator.size_class(64), 1};
  CHECK_FALSE(allocator.has_room({&need, 1}));
  CHECK_FALSE(allocator.could_have_room({&need, 1}));
}

}  // namespace
}  // namespace kvactor::test
