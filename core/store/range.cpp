#include "core/store/range.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace kvactor::core::store {
namespace {

/// Reading over a gap of this size takes less time than a request of its own.
constexpr std::uint64_t max_gap_bytes = 512_KiB;

std::uint64_t end_of(const Location& location) {
  return location.part().offset + location.part().descriptor.size_bytes;
}

/// A range may end beyond `range_bytes`, by half of that at most. Otherwise each part of just over
/// half that size would take a request of its own.
bool has_room(const Range& range, const Location& next, std::uint64_t range_bytes) {
  const std::uint64_t start = range.front().part().offset;
  return end_of(range.back()) - start < range_bytes && end_of(next) - start <= range_bytes / 2 * 3;
}

}  // namespace

std::size_t ReadLimits::window_of(std::span<const Item> items, PartBytes part_bytes) const {
  const std::size_t most = leading_items(items, part_bytes, window_bytes);
  std::size_t end = 0;
  for (std::size_t blocks = 0; end < most && blocks < window_blocks; ++blocks) {
    end = block_end(items, end);
  }
  return end;
}

std::vector<Range> plan_ranges(std::span<const Location> parts, const ReadLimits& limits) {
  std::vector<std::size_t> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    return std::pair(parts[i].object->name, parts[i].part().offset);
  });
  // By the index of the range's first part in `parts`.
  std::map<std::size_t, Range> ranges;
  Range* last = nullptr;
  for (const std::size_t i : order) {
    const Location& next = parts[i];
    const bool continues = last != nullptr && last->back().object == next.object &&
                           last->size() < limits.window_blocks &&
                           next.part().offset >= end_of(last->back()) &&
                           next.part().offset - end_of(last->back()) <= max_gap_bytes &&
                           has_room(*last, next, limits.range_bytes);
    if (!continues) last = &ranges[i];
    last->push_back(next);
  }
  std::vector<Range> planned;
  planned.reserve(ranges.size());
  for (auto& [first, range] : ranges) planned.push_back(std::move(range));
  return planned;
}

Result<std::vector<Code>> read_range(Bucket& bucket, const Range& range, const Grant& slots,
                                     const Limit& limit) {
  const auto memory_at = [&](std::size_t i) {
    return memory_of(slots, i, range[i].part().descriptor.size_bytes);
  };
  // Every gap is read into the same buffer.
  std::vector<std::byte> gap;
  std::vector<std::span<std::byte>> memory;
  for (std::size_t i = 0; i < range.size(); ++i) {
    std::uint64_t gap_bytes = i == 0 ? 0 : range[i].part().offset - end_of(range[i - 1]);
    for (; gap_bytes != 0; gap_bytes -= memory.back().size()) {
      gap.resize(max_gap_bytes);
      memory.push_back(std::span(gap).first(std::min(gap_bytes, max_gap_bytes)));
    }
    std::ranges::copy(memory_at(i), std::back_inserter(memory));
  }
  const Object& object = *range.front().object;
  const Status status =
      bucket.read(blocks_folder, object.name.text(),
                  object.manifest_bytes() + range.front().part().offset, memory, limit);
  // An object that has been cut short may still have the first parts whole.
  if (!status && status.code() != Code::checksum_mismatch) return status;

  std::vector<Code> codes(range.size());
  for (std::size_t i = 0; i < range.size(); ++i) {
    const bool is_intact = checksums_of(memory_at(i)) == range[i].part().descriptor.checksums;
    codes[i] = is_intact ? Code::ok : Code::checksum_mismatch;
  }
  return codes;
}

}  // namespace kvactor::core::store
