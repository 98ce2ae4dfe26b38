#include "core/copy/copy_plan.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <string>

#include "tests/core/copy/plans.hpp"

namespace kvactor::test {
namespace {

using core::CopyPlan;
using core::Direction;

/// Random parts, buffers and extents, and for each byte the address that it has on either side.
class Layout {
 public:
  Layout(std::uint64_t seed, std::size_t max_layer_bytes, std::size_t blocks)
      : random_(seed), blocks_(blocks), theirs_(blocks) {
    Options options;
    for (std::size_t part = 0, count = 1 + below(3); part < count; ++part) {
      const auto layers = static_cast<std::uint32_t>(1 + below(4));
      parts_.push_back({std::to_string(part), layers * (1 + below(max_layer_bytes)), layers});
      if (below(3) != 0) options.parts.push_back(parts_.back().name);
    }
    std::vector<bool> skip(blocks);
    for (std::size_t block = 1; block < blocks; ++block) skip[block] = below(4) == 0;
    options.skip = skip;
    selection_ = selection_of(parts_, blocks, options);
    buffers_ = below(2) == 0 ? lay_out_lists() : lay_out_pages();
    lay_out_extents();
  }

  /// Checks that the chunks copy each byte once, from and to the right place, in layer order.
  void check(Direction direction) const {
    const CopyPlan plan = plan_of(direction, selection_, buffers_, grant_);
    std::vector<std::size_t> layer_starts;
    const std::vector<Move> expected = moves(direction, layer_starts);
    std::size_t done = 0;
    std::vector<core::Run> runs;
    for (CopyPlan::Position from, to; from != plan.end(); from = to) {
      REQUIRE(done >= layer_starts.at(from.layer));
      to = plan.chunk_at(from).to;
      REQUIRE((from < to && to <= plan.end()));
      plan.resolve(from, to, runs);
      const std::size_t before = done;
      bool right = true;
      for (const core::Run& run : runs) {
        for (std::size_t i = 0; i < run.size_bytes; ++i) {
          const Move move{run.to + i, run.from == nullptr ? nullptr : run.from + i};
          right = right && move == expected.at(done++);
        }
      }
      REQUIRE(right);
      REQUIRE(done - before <= CopyPlan::chunk_bytes);
    }
    REQUIRE(done == expected.size());
  }

 private:
  /// Where one byte goes, and where it comes from.
  using Move = std::pair<const std::byte*, const std::byte*>;

  std::size_t below(std::size_t limit) { return random_() % limit; }
  std::byte* allocate(std::size_t size_bytes) { return memory_.emplace_back(size_bytes).data(); }

  /// Sizes that add up to a block, some of them zero.
  std::vector<std::size_t> cut_block() {
    std::vector<std::size_t> sizes(below(8));
    for (std::size_t& cut : sizes) cut = below(selection_.block_bytes() + 1);
    if (below(2) == 0) sizes.push_back(sizes.empty() ? 0 : sizes.back());
    sizes.push_back(selection_.block_bytes());
    std::ranges::sort(sizes);
    std::adjacent_difference(sizes.begin(), sizes.end(), sizes.begin());
    return sizes;
  }

  void note(std::size_t block, const std::byte* data, std::size_t size_bytes) {
    for (std::size_t i = 0; i < size_bytes; ++i) {
      theirs_[block].push_back(data == nullptr ? nullptr : data + i);
    }
  }

  Buffers lay_out_lists() {
    Buffers buffers;
    for (std::size_t block = 0; block < blocks_; ++block) {
      std::vector<Segment> segments;
      if (!selection_.skips(block)) {
        // Some segments touch, so that there are runs to merge.
        std::byte* next = allocate(selection_.block_bytes() + 16);
        for (const std::size_t size : cut_block()) {
          segments.push_back(below(4) == 0 ? Segment::skip(size) : Segment{next, size});
          note(block, static_cast<std::byte*>(segments.back().data), size);
          next += size + below(2);
        }
      }
      buffers.add_block(segments);
    }
    return buffers;
  }

  Buffers lay_out_pages() {
    std::vector<std::size_t> pages(blocks_);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, random_);
    std::vector<Region> regions;
    for (const std::size_t size : cut_block()) {
      const std::size_t stride = size + below(3);
      std::byte* base = below(4) == 0 ? nullptr : allocate(stride * blocks_ + 1);
      regions.push_back({base, stride, size, Device::cpu(), base == nullptr});
      for (std::size_t block = 0; block < blocks_; ++block) {
        note(block, base == nullptr ? nullptr : base + pages[block] * stride, size);
      }
    }
    return PagedLayout(regions, blocks_).select(pages);
  }

  void lay_out_extents() {
    grant_.items = selection_.batch(0).items;
    for (const core::Item& item : grant_.items) {
      const std::size_t part_bytes = parts_[item.part].size_bytes;
      const std::size_t extent_bytes = part_bytes / (1 + below(5)) + 1;
      grant_.places.push_back({grant_.extents.size(), static_cast<std::uint32_t>(extent_bytes)});
      std::byte* next = allocate(part_bytes + extent_bytes + 16);
      for (std::size_t at = 0; at < part_bytes; at += extent_bytes) {
        grant_.extents.push_back(next);
        next += extent_bytes + below(2);
      }
    }
  }

  std::vector<Move> moves(Direction direction, std::vector<std::size_t>& layer_starts) const {
    std::vector<Move> all;
    for (std::uint32_t layer = 0; layer < selection_.layers(); ++layer) {
      layer_starts.push_back(all.size());
      for (std::size_t i = 0; i < grant_.items.size(); ++i) {
        const core::Item& item = grant_.items[i];
        const auto [first_extent, extent_bytes] = grant_.places[i];
        const std::uint32_t layers = direction == Direction::load ? parts_[item.part].layers : 1;
        const std::size_t layer_bytes = layer < layers ? parts_[item.part].size_bytes / layers : 0;
        for (std::size_t at = layer * layer_bytes; at < (layer + 1) * layer_bytes; ++at) {
          const auto* ours = grant_.extents[first_extent + at / extent_bytes] + at % extent_bytes;
          const auto* theirs = theirs_[item.block][selection_.offset_of(item.part) + at];
          if (direction == Direction::save) {
            all.emplace_back(ours, theirs);
          } else if (theirs != nullptr) {
            all.emplace_back(theirs, ours);
          }
        }
      }
    }
    return all;
  }

  std::mt19937_64 random_;
  std::size_t blocks_;
  std::vector<Part> parts_;
  core::Selection selection_;
  Buffers buffers_;
  core::Grant grant_;
  std::vector<std::vector<std::byte>> memory_;
  /// By block and offset. Null where the caller skips.
  std::vector<std::vector<const std::byte*>> theirs_;
};

void check_layouts(std::uint64_t seeds, std::size_t max_layer_bytes, std::size_t blocks) {
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    const Layout layout(seed, max_layer_bytes, blocks);
    layout.check(Direction::load);
    layout.check(Direction::save);
  }
}

TEST_CASE("a plan copies every byte exactly once, in layer order and in bounded chunks") {
  SECTION("with a few small blocks") {
    check_layouts(300, 100, 5);
  }
  SECTION("with thousands of tiny blocks") {
    check_layouts(4, 3, 3000);
  }
  SECTION("with layers that can be larger than a chunk") {
    check_layouts(3, 1500_KiB, 1);
  }
}

}  // namespace
}  // namespace kvactor::test
