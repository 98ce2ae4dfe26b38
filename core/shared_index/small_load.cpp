#include "core/shared_index/small_load.hpp"

#include "core/copy/copy_plan.hpp"

namespace kvactor::core::shared_index {

std::optional<std::vector<View::Holder>> load_small(const View& view, const Selection& selection,
                                                    const std::vector<Item>& items,
                                                    std::shared_ptr<const BufferMap> buffers,
                                                    Copier& copier) {
  const std::vector<Part>& parts = selection.shape().spec().parts;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would be filled with zeros first
  const auto aside = std::make_unique_for_overwrite<std::byte[]>(selection.total_bytes());
  absl::InlinedVector<View::Slot, 4> slots;
  std::vector<Run> runs;
  Grant copies{items, {}, {}};
  std::uint64_t total_bytes = 0;
  for (const Item& item : items) {
    const std::uint64_t size_bytes = parts[item.part].size_bytes;
    const std::optional<View::Slot> slot = view.locate(item, size_bytes);
    if (!slot) return std::nullopt;
    slots.push_back(*slot);
    runs.push_back({&aside[total_bytes], slot->bytes, size_bytes});
    copies.places.push_back({copies.extents.size(), static_cast<std::uint32_t>(size_bytes)});
    copies.extents.push_back(&aside[total_bytes]);
    total_bytes += size_bytes;
  }
  if (copier.copy(runs, total_bytes) != Code::ok) return std::nullopt;

  std::vector<View::Holder> holders(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!view.is_unchanged(items[i], slots[i])) return std::nullopt;
    holders[i] = slots[i].holder;
  }
  const CopyPlan plan(Direction::load, selection, std::move(buffers), std::move(copies));
  plan.resolve({}, plan.end(), runs);
  if (copier.copy(runs, total_bytes) != Code::ok) return std::nullopt;
  return holders;
}

}  // namespace kvactor::core::shared_index
