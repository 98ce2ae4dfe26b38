#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/devices/host.hpp"
#include "core/model/selection.hpp"
#include "kvactor/buffers.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// The device whose copy stream moves a segment.
inline Device copier_of(const Segment& segment) {
  return segment.skipped || segment.device.kind == Device::Kind::cpu ? Device::cpu()
                                                                     : segment.device;
}

/// The caller's buffers, validated against a selection and indexed by block and offset. The map
/// owns the list of segments; the memory stays the caller's.
class BufferMap {
 public:
  static Result<BufferMap> from(Buffers buffers, const Selection& selection, Direction direction);

  /// The devices that have something to copy. Never empty. The CPU writes the zeros that a save
  /// stores for skipped segments.
  [[nodiscard]] const std::vector<Device>& devices() const { return devices_; }
  [[nodiscard]] bool is_cpu_only() const {
    return devices_.size() == 1 && devices_.front() == Device::cpu();
  }

  enum class Coverage : std::uint8_t { every_block, first_block };

  /// Calls `check` on the segments in use, and returns its first failure. Of a paged layout, only
  /// the lowest and the highest page are checked.
  Status check_segments(const Selection& selection, Coverage coverage,
                        absl::FunctionRef<Status(const Segment&)> check) const;

  /// Calls `visit(Segment)` for each stretch of the caller's memory that makes up `size_bytes` of a
  /// block from `offset` on.
  template <class Visit>
  void visit(std::size_t block, std::uint64_t offset, std::uint64_t size_bytes, Visit visit) const {
    const bool paged = !pages_.empty();
    const std::size_t first = paged || block == 0 ? 0 : block_ends_[block - 1];
    const std::size_t last = paged ? segments_.size() : block_ends_[block];
    const auto ends = std::span(ends_).subspan(first, last - first);
    auto i =
        first + static_cast<std::size_t>(std::ranges::upper_bound(ends, offset) - ends.begin());
    for (; size_bytes != 0; ++i) {
      Segment stretch = segments_[i];
      const std::uint64_t left_bytes = ends_[i] - offset;
      if (left_bytes == 0) continue;
      if (!stretch.skipped) {
        const std::size_t page = paged ? static_cast<std::size_t>(pages_[block]) * strides_[i] : 0;
        stretch.data =
            static_cast<std::byte*>(stretch.data) + page + stretch.size_bytes - left_bytes;
      }
      stretch.size_bytes = std::min(left_bytes, size_bytes);
      offset += stretch.size_bytes;
      size_bytes -= stretch.size_bytes;
      visit(stretch);
    }
  }

 private:
  Status adopt_lists(Buffers& buffers, const Selection& selection);
  Status adopt_pages(Buffers& buffers, const Selection& selection);
  Status index(std::size_t first, std::size_t last, std::uint64_t block_bytes);

  Direction direction_ = Direction::load;
  std::vector<Device> devices_;
  /// The segments of every block, or for a paged layout those of page 0.
  std::vector<Segment> segments_;
  /// For each segment, where in its block it ends.
  std::vector<std::uint64_t> ends_;
  std::vector<std::size_t> block_ends_;
  std::vector<std::size_t> strides_;
  std::vector<std::int64_t> pages_;
};

}  // namespace kvactor::core
