#include "core/copy/buffer_map.hpp"

#include <limits>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"

namespace kvactor {

struct detail::BuffersAccess {
  static auto& segments(Buffers& buffers) { return buffers.segments_; }
  static auto& block_ends(Buffers& buffers) { return buffers.block_ends_; }
  static auto& regions(Buffers& buffers) { return buffers.regions_; }
  static auto& pages(Buffers& buffers) { return buffers.pages_; }
  static std::size_t page_count(const Buffers& buffers) { return buffers.page_count_; }
};

namespace core {
namespace {

using Access = detail::BuffersAccess;

bool wraps(const void* data, std::size_t size_bytes) {
  return size_bytes >
         std::numeric_limits<std::uintptr_t>::max() - reinterpret_cast<std::uintptr_t>(data);
}

Status check_memory(const Segment& segment, std::size_t index) {
  if (segment.skipped || segment.size_bytes == 0) return {};
  if (segment.data == nullptr) return refuse(Code::invalid_address, "segment {} is null", index);
  if (wraps(segment.data, segment.size_bytes)) {
    return refuse(Code::invalid_address, "segment {} runs past the end of memory", index);
  }
  return {};
}

Status check_stride(const Region& region, std::size_t index, std::size_t page_count) {
  if (region.skipped || page_count < 2) return {};
  if (region.stride_bytes < region.size_bytes) {
    return refuse(Code::invalid_buffers, "the pages of region {} overlap: {} bytes, {} apart",
                  index, region.size_bytes, region.stride_bytes);
  }
  std::size_t span_bytes = 0;
  if (__builtin_mul_overflow(region.stride_bytes, page_count, &span_bytes) ||
      wraps(region.base, span_bytes)) {
    return refuse(Code::invalid_address, "region {} runs past the end of memory", index);
  }
  return {};
}

Status check_ids(std::span<const std::int64_t> pages, std::size_t page_count,
                 const Selection& selection, Direction direction) {
  absl::flat_hash_map<std::int64_t, std::size_t> loaded;
  if (direction == Direction::load) loaded.reserve(pages.size());
  for (std::size_t block = 0; block < pages.size(); ++block) {
    if (selection.skips(block)) continue;
    const std::int64_t page = pages[block];
    if (page < 0 || static_cast<std::size_t>(page) >= page_count) {
      return refuse(Code::invalid_buffers, "block {}: id {} is not one of the layout's {} pages",
                    block, page, page_count);
    }
    if (direction == Direction::save) continue;
    if (const auto [first, is_new] = loaded.emplace(page, block); !is_new) {
      return refuse(Code::invalid_buffers, "blocks {} and {} would both be loaded into page {}",
                    first->second, block, page);
    }
  }
  return {};
}

}  // namespace

Result<BufferMap> BufferMap::from(Buffers buffers, const Selection& selection,
                                  Direction direction) {
  if (buffers.blocks() != selection.blocks()) {
    return refuse(Code::invalid_argument, "there are {} keys but buffers for {} blocks",
                  selection.blocks(), buffers.blocks());
  }
  BufferMap map;
  map.direction_ = direction;
  Status status = Access::pages(buffers).empty() ? map.adopt_lists(buffers, selection)
                                                 : map.adopt_pages(buffers, selection);
  if (!status) return status;
  if (map.devices_.empty()) map.devices_.push_back(Device::cpu());
  return map;
}

Status BufferMap::adopt_lists(Buffers& buffers, const Selection& selection) {
  segments_ = std::move(Access::segments(buffers));
  block_ends_ = std::move(Access::block_ends(buffers));
  if (Status status = check_limit("segments", segments_.size(), max_segments); !status) {
    return status;
  }
  ends_.resize(segments_.size());
  for (std::size_t block = 0; block < block_ends_.size(); ++block) {
    if (selection.skips(block)) continue;
    const std::size_t first = block == 0 ? 0 : block_ends_[block - 1];
    if (Status status = index(first, block_ends_[block], selection.block_bytes()); !status) {
      return refuse(status.code(), "block {}: {}", block, status.message());
    }
  }
  return {};
}

Status BufferMap::adopt_pages(Buffers& buffers, const Selection& selection) {
  if (!Access::block_ends(buffers).empty()) {
    return refuse(Code::invalid_buffers, "blocks cannot be added to a paged layout's buffers");
  }
  if (!Access::regions(buffers)) return refuse(Code::invalid_buffers, "the paged layout is empty");
  const std::vector<Region>& regions = *Access::regions(buffers);
  const std::size_t page_count = Access::page_count(buffers);
  pages_ = std::move(Access::pages(buffers));
  if (Status status = check_limit("segments", regions.size() * pages_.size(), max_segments);
      !status) {
    return status;
  }
  for (const Region& region : regions) {
    if (Status status = check_stride(region, segments_.size(), page_count); !status) return status;
    segments_.push_back({region.base, region.size_bytes, region.device, region.skipped});
    strides_.push_back(region.stride_bytes);
  }
  ends_.resize(segments_.size());
  if (Status status = index(0, segments_.size(), selection.block_bytes()); !status) {
    return refuse(status.code(), "the paged layout: {}", status.message());
  }
  return check_ids(pages_, page_count, selection, direction_);
}

Status BufferMap::check_segments(const Selection& selection, Coverage coverage,
                                 absl::FunctionRef<Status(const Segment&)> check) const {
  std::vector<std::size_t> blocks;
  for (std::size_t block = 0; block < selection.blocks(); ++block) {
    if (!selection.skips(block)) blocks.push_back(block);
    if (coverage == Coverage::first_block && !blocks.empty()) break;
  }
  if (!pages_.empty() && blocks.size() > 2) {
    const auto ends =
        std::ranges::minmax(blocks, {}, [this](std::size_t block) { return pages_[block]; });
    blocks = {ends.min, ends.max};
  }
  Status status;
  for (const std::size_t block : blocks) {
    visit(block, 0, selection.block_bytes(), [&](const Segment& segment) {
      if (status && !segment.skipped) status = check(segment);
    });
    if (!status) return refuse(status.code(), "block {}: {}", block, status.message());
  }
  return {};
}

Status BufferMap::index(std::size_t first, std::size_t last, std::uint64_t block_bytes) {
  std::uint64_t end = 0;
  for (std::size_t i = first; i < last; ++i) {
    if (Status status = check_memory(segments_[i], i - first); !status) return status;
    if (__builtin_add_overflow(end, segments_[i].size_bytes, &end)) {
      end = std::numeric_limits<std::uint64_t>::max();
    }
    ends_[i] = end;
    const Segment& segment = segments_[i];
    if (segment.size_bytes == 0 || (segment.skipped && direction_ == Direction::load)) continue;
    if (const Device device = copier_of(segment);
        std::ranges::find(devices_, device) == devices_.end()) {
      devices_.push_back(device);
    }
  }
  if (end == block_bytes) return {};
  return refuse(Code::invalid_buffers, "the segments are too {}: {} bytes, for a block of {}",
                end < block_bytes ? "short" : "long", end, block_bytes);
}

}  // namespace core
}  // namespace kvactor
