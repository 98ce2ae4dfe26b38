#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "core/pool/geometry.hpp"
#include "kvactor/key.hpp"

// The formats that docs/disk-format.md describes. Every later release must read them.

namespace kvactor::core::disk {

/// Only the current format is written. A region keeps the format that it was created in.
enum class Format : std::uint8_t { first = 1, current = 2 };

/// Each piece of a part has a checksum of its own.
inline constexpr std::uint64_t piece_bytes = 64_KiB;
/// The payloads of a record's cells, end to end, hold its attributes and then its body.
inline constexpr std::size_t payload_bytes = 52;
inline constexpr std::size_t attributes_bytes = 24;
/// Parts shorter than a page share pages, and start at multiples of this.
inline constexpr std::uint64_t packing_bytes = 64;

struct Epoch {
  std::uint64_t counter = 0;
  /// Tells apart two epochs that were raised separately. 0 in the first.
  std::uint64_t id = 0;

  friend std::strong_ordering operator<=>(const Epoch&, const Epoch&) = default;
};

/// How many of a cluster's or a store's removals a cache has applied, and the id of the last.
struct Mark {
  std::uint64_t count = 0;
  std::uint64_t id = 0;

  friend std::strong_ordering operator<=>(const Mark&, const Mark&) = default;
};

/// An index file is an array of cells. A record is a run of cells that differ only in `ordinal` and
/// their payload. record.hpp reads and writes them. Only the record of a part has a size.
struct Cell {
  Key identity;
  Epoch epoch;
  Key key;
  std::uint64_t write = 0;
  /// In the data file.
  std::uint64_t offset = 0;
  /// As it is stored.
  std::uint32_t size_bytes = 0;
  std::uint16_t part = 0;
  std::uint16_t ordinal = 0;
  std::array<std::byte, payload_bytes> payload{};
  /// See `seal_of`. 0 in a cell that holds nothing.
  std::uint32_t seal = 0;

  [[nodiscard]] bool starts_record() const { return seal != 0 && ordinal == 0; }
};

static_assert(sizeof(Cell) == 128 && std::has_unique_object_representations_v<Cell>);

inline constexpr std::uint32_t cells_per_page = page_bytes / sizeof(Cell);
inline constexpr std::uint32_t max_region_cells = 1U << 24U;
inline constexpr std::uint64_t max_regions_ever = std::uint64_t{1} << 40U;

constexpr std::uint64_t checksums_bytes(std::uint64_t part_bytes) {
  return divide_up(part_bytes, piece_bytes) * sizeof(std::uint32_t);
}
/// How many cells a new record takes: one with a body of this size, and one of a part of this size.
constexpr std::uint32_t cells_for_body(std::uint64_t body_bytes) {
  return static_cast<std::uint32_t>(divide_up(attributes_bytes + body_bytes, payload_bytes));
}
constexpr std::uint32_t cells_for(std::uint64_t part_bytes) {
  return cells_for_body(checksums_bytes(part_bytes));
}
constexpr bool shares_pages(std::uint64_t part_bytes) {
  return part_bytes < page_bytes;
}
/// The space that a part takes in a data file.
constexpr std::uint64_t padded_bytes(std::uint64_t part_bytes) {
  return round_up(part_bytes, shares_pages(part_bytes) ? packing_bytes : page_bytes);
}
constexpr std::uint64_t index_bytes_for(std::uint64_t cells) {
  return round_up(cells * sizeof(Cell), page_bytes);
}

/// CRC32C. `so_far` is the checksum of the bytes that come before these.
std::uint32_t checksum(std::span<const std::byte> bytes, std::uint32_t so_far = 0);

/// A checksum of the cell and its place, so that a misdirected write is noticed. It is never 0.
std::uint32_t seal_of(const Cell& cell, std::uint64_t container, std::uint32_t index,
                      Format format = Format::current);

enum class FileKind : std::uint8_t { index, data };

struct FileName {
  std::uint64_t format = 0;
  /// These two are not known for a later format.
  std::uint64_t region = 0;
  FileKind kind = FileKind::index;

  [[nodiscard]] bool is_of_later_format() const {
    return format > static_cast<std::uint64_t>(Format::current);
  }
};

std::string name_of(std::uint64_t region, FileKind kind, Format format = Format::current);
/// Returns nothing for a file that is not kvactor's.
std::optional<FileName> parse_name(std::string_view name);

}  // namespace kvactor::core::disk
