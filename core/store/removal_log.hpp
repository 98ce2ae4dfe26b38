#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/model/item.hpp"
#include "core/store/names.hpp"

namespace kvactor::core::store {

/// Names one part of one block of a cache, as a key for hash tables.
struct PartKey {
  Key key;
  std::uint32_t part = 0;

  PartKey(const Key& its_key, std::uint32_t its_part) : key(its_key), part(its_part) {}
  explicit PartKey(const Item& item) : PartKey(item.key, item.part) {}

  friend bool operator==(const PartKey&, const PartKey&) = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const PartKey& each) {  // NOLINT(*-identifier-naming)
    return Hash::combine(std::move(hash), each.key.high, each.key.low, each.part);
  }
};

/// The parts that one marker removes.
struct Removal {
  std::uint64_t number = 0;
  std::shared_ptr<const std::vector<Item>> items;
};

/// The contents of a marker or a summary.
struct Marker {
  Key identity;
  Position position;
  /// Everything that was saved before the marker with this number is removed. In a reset it is the
  /// marker's own number.
  std::uint64_t floor = 0;
  /// Random, so that a writer recognises its own marker.
  std::uint64_t writer = 0;
  /// In ascending order, and all above the floor.
  std::vector<Removal> removals{};

  [[nodiscard]] std::string encode() const;
  /// Returns nothing if the bytes are damaged, or are not those of this name.
  static std::optional<Marker> decode(std::string_view bytes, const MarkerName& name);
};

/// One cache's removals and resets, as all clusters that share a store see them. Markers are
/// numbered from 1 without gaps, so a position says exactly which of them someone has applied.
class RemovalLog {
 public:
  /// Beyond this, the oldest removals are forgotten by raising the floor above them.
  static constexpr std::size_t max_removed_items = 262'144;

  enum class Standing : std::uint8_t {
    live,     ///< Its parts count, unless `has_removed` names them.
    dead,     ///< It is below the floor.
    unknown,  ///< Its writer knew markers that this log does not have.
  };

  /// What a cluster at some position must do next.
  struct Step {
    Position to;
    bool is_reset = false;
    /// One batch, in which each item is a block of its own.
    std::vector<Item> items{};
  };

  [[nodiscard]] Position end() const { return end_; }
  [[nodiscard]] std::uint64_t floor() const { return floor_; }
  [[nodiscard]] const std::deque<Removal>& removals() const { return removals_; }

  /// How many of this log's markers someone at that position has applied. The position may be of
  /// another log, which was deleted.
  [[nodiscard]] std::uint64_t count_at(Position position) const {
    return position.id == end_.id ? position.count : 0;
  }
  [[nodiscard]] bool reaches(Position position) const {
    return position.count == 0 || (position.id == end_.id && position.count <= end_.count);
  }
  /// What has become of an object that was written at this position.
  [[nodiscard]] Standing standing_of(Position position) const;
  /// Whether a marker after this position names the part.
  [[nodiscard]] bool has_removed(const PartKey& part, Position since) const;
  /// Leaves out the items of parts that the cache does not have. With nothing to do, the step leads
  /// to `from`.
  [[nodiscard]] Step step_from(Position from, std::size_t parts) const;

  /// Adds the next marker, or a later summary.
  void add(const Marker& marker);
  /// The markers up to this one are damaged or missing, so each of them may have been a reset.
  void skip_to(Position position);
  /// A summary of the markers up to this number.
  [[nodiscard]] Marker summary(const Key& identity, std::uint64_t number) const;

 private:
  void raise_floor(std::uint64_t floor);

  Position end_;
  std::uint64_t floor_ = 0;
  std::deque<Removal> removals_;
  std::size_t removed_items_ = 0;
  /// For each part, the number of the last marker that names it.
  absl::flat_hash_map<PartKey, std::uint64_t> last_removal_;
};

}  // namespace kvactor::core::store
