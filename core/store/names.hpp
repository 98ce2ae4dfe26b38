#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/disk/format.hpp"
#include "kvactor/key.hpp"

// The names of the store's objects, as docs/disk-format.md describes them. An object with any other
// name is not kvactor's.

namespace kvactor::core::store {

/// A point in one cache's log of removals: the number of a marker, and the random id of that log.
/// Before the first marker both are 0.
using Position = disk::Mark;

inline constexpr const char* root_folder = "kvactor-2";
inline constexpr const char* blocks_folder = "kvactor-2/blocks";
inline constexpr const char* markers_folder = "kvactor-2/removals";

/// An object of blocks. The name says enough to order, skip or erase the object without reading it.
/// Names compare by age.
struct ObjectName {
  /// By its writer's clock, in milliseconds since 1970.
  std::uint64_t created_ms = 0;
  /// Random.
  std::uint64_t id = 0;
  Key identity;
  /// The markers that its writer had applied when it took the parts from its pool.
  Position position;
  /// The length of its manifest.
  std::uint64_t cells = 0;
  /// See `Inventory::size_limit`.
  std::uint64_t size_limit = 0;

  friend std::strong_ordering operator<=>(const ObjectName&, const ObjectName&) = default;

  [[nodiscard]] std::string text() const;
  static std::optional<ObjectName> parse(std::string_view text);
};

/// A marker records one removal or reset. A summary stands for all markers up to its number.
struct MarkerName {
  Key identity;
  std::uint64_t number = 0;
  bool is_summary = false;

  [[nodiscard]] std::string text() const;
  static std::optional<MarkerName> parse(std::string_view text);
};

}  // namespace kvactor::core::store
