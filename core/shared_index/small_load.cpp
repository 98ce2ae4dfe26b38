#include "core/shared_index/small_load.hpp"

#include <algorithm>

#include "core/copy/copy_plan.hpp"

namespace kvactor::core::shared_index {

std::optional<std::vector<View::Holder>> load_small(const View& view, const Selection& selection,
                                                    const std::vector<Item>& items,
                                                    std::shared_ptr<const BufferMap> buffers,
                                                    Copier& copier) {
  const std::vector<std::uint64_t>& part_bytes = selection.shape().part_bytes();
  View::Located located = view.locate(items, part_bytes);
  const Grant& slots = located.grant;
  if (slots.items.size() != items.size()) return std::nullopt;

  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would be filled with zeros first
  const auto aside = std::make_unique_for_overwrite<std::byte[]>(selection.total_bytes());
  std::vector<Run> runs;
  Grant copies{items, {}, {}};
  std::uint64_t total_bytes = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    std::uint64_t left_bytes = part_bytes[items[i].part];
    copies.places.push_back({i, static_cast<std::uint32_t>(left_bytes)});
    copies.extents.push_back(&aside[total_bytes]);
    for (std::size_t extent = slots.places[i].first_extent; left_bytes != 0; ++extent) {
      const auto size_bytes = std::min<std::uint64_t>(left_bytes, slots.places[i].extent_bytes);
      runs.push_back({&aside[total_bytes], slots.extents[extent], size_bytes});
      total_bytes += size_bytes;
      left_bytes -= size_bytes;
    }
  }
  if (copier.copy(runs, total_bytes) != Code::ok) return std::nullopt;
  if (!view.is_unchanged(located)) return std::nullopt;

  const CopyPlan plan(Direction::load, selection, std::move(buffers), std::move(copies));
  plan.resolve({}, plan.end(), runs);
  if (copier.copy(runs, total_bytes) != Code::ok) return std::nullopt;
  return std::move(located.holders);
}

}  // namespace kvactor::core::shared_index
