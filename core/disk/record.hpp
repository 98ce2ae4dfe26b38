#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/disk/format.hpp"
#include "core/model/part_descriptor.hpp"

// Turns records into cells and back. A container is whatever holds an array of cells, such as a
// region's index. Its number is part of each cell's seal.

namespace kvactor::core::disk {

struct PartRecord {
  Key key;
  std::uint32_t part = 0;
  /// Where its bytes start in the container's data.
  std::uint64_t offset = 0;
  /// With its checksums.
  PartDescriptor descriptor{};

  friend bool operator==(const PartRecord&, const PartRecord&) = default;
};

/// Keeps a cache's epoch, and how far it has followed its cluster's and its store's removals.
struct Note {
  Mark mark{};
  Mark store_position{};

  friend bool operator==(const Note&, const Note&) = default;
};

/// The name of a tenant, or with `no_tenant` the text of the cache's spec.
struct Text {
  TenantId tenant = no_tenant;
  /// At most `max_spec_text_bytes`.
  std::string text{};

  friend bool operator==(const Text&, const Text&) = default;
};

/// A whole record of a kind or a codec that only a later release knows. It must not be served.
struct UnknownRecord {
  friend bool operator==(const UnknownRecord&, const UnknownRecord&) = default;
};

struct Record {
  Key identity;
  Epoch epoch{};
  std::variant<UnknownRecord, PartRecord, Note, Text> contents{};

  friend bool operator==(const Record&, const Record&) = default;
};

/// Adds the sealed cells of a record that is not unknown. `first_index` is the index that
/// `cells[0]` has in the container.
void append_record(std::vector<Cell>& cells, std::uint64_t container, const Record& record,
                   std::uint32_t first_index = 0);

/// Returns the record that starts at this index of a container's cells, or nothing if no whole one
/// does. `cells_of` says where the next starts. The caller checks that a part lies within its data.
std::optional<Record> read_record(std::span<const Cell> cells, std::uint32_t index,
                                  std::uint64_t container);

// The steps of `read_record`, for any format.

enum class RecordKind : std::uint8_t { part, note, text, unknown };

/// These two take a record's first cell, whatever it holds.
RecordKind kind_of(const Cell& head, Format format = Format::current);
std::uint32_t cells_of(const Cell& head, Format format = Format::current);
/// Whether `record` is exactly the cells of a valid record at this index of the container.
bool is_whole(std::span<const Cell> record, std::uint64_t container, std::uint32_t index,
              Format format);
/// Requires a whole record. A part of format 1 comes without a time.
Record decode(std::span<const Cell> record, Format format);

}  // namespace kvactor::core::disk
