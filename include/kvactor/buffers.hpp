#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace kvactor {

/// Where memory is.
struct Device {
  enum class Kind : std::uint8_t { cpu, gpu };

  Kind kind = Kind::cpu;
  std::int16_t index = 0;

  static constexpr Device cpu() noexcept { return {}; }
  static constexpr Device gpu(std::int16_t index) noexcept { return {Kind::gpu, index}; }
  friend constexpr bool operator==(const Device&, const Device&) = default;
};

/// A run of the caller's memory, at any alignment. A save or a write only reads it.
struct Segment {
  void* data = nullptr;
  std::size_t size_bytes = 0;
  Device device{};
  /// If set, the segment has no memory: a load leaves these `size_bytes` of the block out, and a
  /// save stores them as zeros.
  bool skipped = false;

  static constexpr Segment skip(std::size_t size_bytes) noexcept {
    return {.size_bytes = size_bytes, .skipped = true};
  }
};

/// The same segment in every page of a `PagedLayout`. In page `n` it starts at `base + n *
/// stride_bytes`.
struct Region {
  void* base = nullptr;
  std::size_t stride_bytes = 0;
  std::size_t size_bytes = 0;
  Device device{};
  /// See `Segment::skipped`.
  bool skipped = false;
};

class PagedLayout;

namespace detail {
struct BuffersAccess;
}

/// The caller's side of a load or a save: for each key, segments that lie end to end and add up to
/// the parts that the call names, in the order of `CacheSpec::parts`.
///
/// This only describes memory, and is checked by the call that takes it. The memory stays the
/// caller's, and must live until the operation completes. A load's segments must not overlap.
/// It is a plain value, like a vector: one thread at a time may change it.
class Buffers {
 public:
  /// No blocks yet: `add_block` appends them.
  Buffers() = default;

  /// `blocks` blocks of `block_bytes` each, one after another.
  static Buffers contiguous(void* data, std::size_t blocks, std::size_t block_bytes,
                            Device device = {}) {
    Buffers buffers;
    auto* bytes = static_cast<std::byte*>(data);
    for (std::size_t block = 0; block < blocks; ++block) {
      buffers.add_block(
          {{bytes == nullptr ? nullptr : bytes + block * block_bytes, block_bytes, device}});
    }
    return buffers;
  }

  /// Appends the next block's segments. A block that the call skips may have none. Buffers from
  /// `PagedLayout::select` take no further blocks.
  Buffers& add_block(std::span<const Segment> segments) {
    segments_.insert(segments_.end(), segments.begin(), segments.end());
    block_ends_.push_back(segments_.size());
    return *this;
  }
  Buffers& add_block(std::initializer_list<Segment> segments) {
    return add_block(std::span(segments.begin(), segments.size()));
  }

  [[nodiscard]] std::size_t blocks() const noexcept { return pages_.size() + block_ends_.size(); }

 private:
  friend class PagedLayout;
  friend struct detail::BuffersAccess;

  std::vector<Segment> segments_;
  std::vector<std::size_t> block_ends_;
  std::shared_ptr<const std::vector<Region>> regions_;
  std::size_t page_count_ = 0;
  std::vector<std::int64_t> pages_;
};

/// An engine's paged KV memory, described once: usually a region for each layer. A page holds one
/// block. The memory stays the caller's. Cheap to copy, and any thread may call it.
class PagedLayout {
 public:
  PagedLayout() = default;
  PagedLayout(std::vector<Region> regions, std::size_t page_count)
      : regions_(std::make_shared<const std::vector<Region>>(std::move(regions))),
        page_count_(page_count) {}

  /// The pages with these ids, one for each key. The id of a block that the call skips is ignored.
  /// The ids are copied, and the result may outlive the layout.
  template <class Ids = std::initializer_list<std::int64_t>>
  [[nodiscard]] Buffers select(const Ids& block_ids) const {
    static_assert(std::integral<std::iter_value_t<decltype(std::begin(block_ids))>>);
    Buffers buffers;
    buffers.regions_ = regions_;
    buffers.page_count_ = page_count_;
    buffers.pages_.assign(std::begin(block_ids), std::end(block_ids));
    return buffers;
  }

 private:
  std::shared_ptr<const std::vector<Region>> regions_;
  std::size_t page_count_ = 0;
};

}  // namespace kvactor
