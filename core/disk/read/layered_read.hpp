#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/disk/disks.hpp"

namespace kvactor::core::disk {

/// Has the parts of one fetch read in the order of their layers, so that its load can announce the
/// first layers while the others are still on disk.
///
/// The layers are cut into a few bands. The first band of every part is read, then the second of
/// every part, and so on. Each read ends with a whole piece, so that it can be verified.
class LayeredRead {
 public:
  /// `part_layers` has the layers of each of the cache's parts. Returns nothing if the items do not
  /// fit in `limit_bytes` of slots, or if bands would cost the disk its speed.
  static std::optional<LayeredRead> plan(const Inventory& inventory, CacheId cache,
                                         std::span<const Item> items,
                                         std::span<const std::uint32_t> part_layers,
                                         std::uint64_t limit_bytes);

  /// How many leading bytes of such a part are wanted by now.
  [[nodiscard]] std::uint64_t wanted_bytes(std::uint32_t part) const {
    return bytes_of(band_, part);
  }
  /// The fetch has started its next item, and asked for those bytes. `place` is empty if the item
  /// needs no read.
  void add(const Item& item, Place place);
  /// So many leading bytes of the item with this index are verified.
  void advanced(std::size_t item, std::uint64_t size_bytes) {
    items_[item].verified_bytes = size_bytes;
  }
  /// The item's read is over, whatever its result.
  void ended(std::size_t item) { items_[item] = {}; }

  /// Whether the started items lack something that should be asked for before any other is started.
  [[nodiscard]] bool has_more_to_ask() const;
  /// Asks for one item's next band. Returns false if that has to wait.
  bool ask_next();
  /// No more layers will be taken, and the rest of each part is read in one go.
  void give_up();
  [[nodiscard]] bool has_given_up() const { return has_given_up_; }
  /// The fetch with this id has ended, so it will ask for no more.
  void abandon(std::uint64_t fetch);

  /// Returns the layers that every item has by now, and that have not been taken before. The last
  /// band is never among them, since it comes with the whole blocks.
  std::optional<Layers> take_layers();
  /// The layers that have not been taken.
  [[nodiscard]] Layers rest() const { return {end_layer_of(taken_bands_)}; }

 private:
  struct PartLayout {
    std::uint64_t size_bytes = 0;
    std::uint64_t layer_bytes = 0;
  };
  struct ItemState {
    /// Empty once the item needs no more reads.
    Place place{};
    std::uint32_t part = 0;
    std::uint64_t verified_bytes = 0;
  };

  /// The number of layers in so many bands.
  [[nodiscard]] std::uint32_t end_layer_of(std::uint32_t bands) const {
    return layers_ * bands / bands_;
  }
  /// The leading bytes of a part that hold this band and those before it.
  [[nodiscard]] std::uint64_t bytes_of(std::uint32_t band, std::uint32_t part) const;
  [[nodiscard]] bool has_band(const ItemState& item, std::uint32_t band) const;

  std::vector<PartLayout> parts_;
  std::uint32_t layers_ = 0;
  std::uint32_t bands_ = 0;
  std::size_t item_count_ = 0;
  /// Those that have been started.
  std::vector<ItemState> items_;

  /// The band that is being asked for, and the leading items for which that is done.
  std::uint32_t band_ = 0;
  std::size_t asked_items_ = 0;
  /// The bands that have been taken, and the leading items that are known to have the next.
  std::uint32_t taken_bands_ = 0;
  std::size_t arrived_items_ = 0;
  bool has_given_up_ = false;
};

}  // namespace kvactor::core::disk
