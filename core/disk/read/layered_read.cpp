#include "core/disk/read/layered_read.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core::disk {
namespace {

constexpr std::uint64_t max_bands = 8;
/// Shorter reads are slower than those of whole parts.
constexpr std::uint64_t least_read_bytes = 256_KiB;
/// A part has one read in flight at a time, so one band of all the parts has to keep a disk busy.
constexpr std::uint64_t least_band_bytes = 8_MiB;

}  // namespace

std::optional<LayeredRead> LayeredRead::plan(const Inventory& inventory, CacheId cache,
                                             std::span<const Item> items,
                                             std::span<const std::uint32_t> part_layers,
                                             std::uint64_t limit_bytes) {
  if (part_layers.empty()) return std::nullopt;
  LayeredRead read;
  std::uint64_t slots_bytes = 0;
  std::uint64_t layered_bytes = 0;
  std::uint64_t layered_items = 0;
  for (const Item& item : items) {
    slots_bytes += inventory.slots_bytes(cache, item.part);
    if (part_layers[item.part] == 1) continue;
    read.layers_ = std::max(read.layers_, part_layers[item.part]);
    layered_bytes += inventory.part_bytes(cache, item.part);
    ++layered_items;
  }
  const std::uint64_t band_bytes = std::max(least_band_bytes, layered_items * least_read_bytes);
  read.bands_ = static_cast<std::uint32_t>(
      std::min<std::uint64_t>({max_bands, read.layers_, layered_bytes / band_bytes}));
  if (read.bands_ < 2 || slots_bytes > limit_bytes) return std::nullopt;

  read.item_count_ = items.size();
  for (std::uint32_t part = 0; part < part_layers.size(); ++part) {
    const std::uint64_t size_bytes = inventory.part_bytes(cache, part);
    read.parts_.push_back({size_bytes, size_bytes / part_layers[part]});
  }
  return read;
}

/// Less than a piece is never left over, since that is not worth a read.
std::uint64_t LayeredRead::bytes_of(std::uint32_t band, std::uint32_t part) const {
  const PartLayout& layout = parts_[part];
  const std::uint64_t end = round_up(end_layer_of(band + 1) * layout.layer_bytes, piece_bytes);
  return end + piece_bytes > layout.size_bytes ? layout.size_bytes : end;
}

bool LayeredRead::has_band(const ItemState& item, std::uint32_t band) const {
  return !item.place || item.verified_bytes >= bytes_of(band, item.part);
}

void LayeredRead::add(const Item& item, Place place) {
  const std::uint64_t verified_bytes =
      place ? place.disk->reader().verified_bytes(place.position) : 0;
  if (asked_items_ == items_.size()) ++asked_items_;
  items_.push_back({place, item.part, verified_bytes});
}

bool LayeredRead::has_more_to_ask() const {
  return asked_items_ < items_.size() || (items_.size() == item_count_ && band_ + 1 < bands_);
}

bool LayeredRead::ask_next() {
  if (asked_items_ == items_.size()) {
    ++band_;
    asked_items_ = 0;
  }
  const ItemState item = items_[asked_items_];
  if (has_band(item, band_)) {
    ++asked_items_;
    return true;
  }
  Reader& reader = item.place.disk->reader();
  if (reader.is_saturated() || (!has_given_up_ && !has_band(item, band_ - 1))) return false;
  // The read may end inside the call, and `give_up` then begins again at the first item.
  ++asked_items_;
  reader.read_up_to(item.place.position, wanted_bytes(item.part));
  reader.submit();
  return true;
}

void LayeredRead::give_up() {
  if (std::exchange(has_given_up_, true) || band_ + 1 == bands_) return;
  band_ = bands_ - 1;
  asked_items_ = 0;
}

void LayeredRead::abandon(std::uint64_t fetch) {
  for (const ItemState& item : items_) {
    if (item.place) item.place.disk->reader().leave(item.place.position, fetch);
  }
}

std::optional<Layers> LayeredRead::take_layers() {
  const std::uint32_t first_layer = rest().first;
  while (!has_given_up_ && taken_bands_ + 1 < bands_) {
    while (arrived_items_ < items_.size() && has_band(items_[arrived_items_], taken_bands_)) {
      ++arrived_items_;
    }
    if (arrived_items_ != item_count_) break;
    ++taken_bands_;
    arrived_items_ = 0;
  }
  if (rest().first == first_layer) return std::nullopt;
  return Layers{first_layer, rest().first};
}

}  // namespace kvactor::core::disk
