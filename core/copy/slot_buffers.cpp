#include "core/copy/slot_buffers.hpp"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/assert.hpp"

namespace kvactor::core {
namespace {

template <class T>
std::shared_ptr<const T> shared_value(Result<T> result) {
  KVACTOR_ASSERT(result.ok());
  return std::make_shared<const T>(std::move(*result));
}

}  // namespace

SlotBuffers as_buffers(const Grant& slots, std::span<const std::uint64_t> part_bytes) {
  // A node that has opened a cache for others knows only the sizes of its parts.
  CacheSpec spec;
  spec.model = spec.dtype = "bytes";
  spec.block_tokens = 1;
  for (const std::uint64_t size_bytes : part_bytes) {
    spec.parts.push_back({std::to_string(spec.parts.size()), size_bytes});
  }
  const std::uint32_t part = slots.items.front().part;
  Options options;
  options.parts = {spec.parts[part].name};

  std::vector<Key> keys;
  Buffers buffers;
  std::vector<Segment> segments;
  for (std::size_t i = 0; i < slots.items.size(); ++i) {
    keys.push_back(slots.items[i].key);
    const Grant::Place& place = slots.places[i];
    segments.clear();
    for (std::uint64_t done = 0; done < part_bytes[part]; done += place.extent_bytes) {
      segments.push_back({slots.extents[place.first_extent + segments.size()],
                          std::min<std::uint64_t>(place.extent_bytes, part_bytes[part] - done)});
    }
    buffers.add_block(segments);
  }
  auto selection = shared_value(Selection::from(shared_value(Shape::from(spec)), keys, options));
  auto map = shared_value(BufferMap::from(std::move(buffers), *selection, Direction::load));
  return {std::move(selection), std::move(map)};
}

}  // namespace kvactor::core
