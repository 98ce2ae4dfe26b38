#include "core/store/object.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/model/keys.hpp"

namespace kvactor::core::store {
namespace {

/// More than the manifest of the most parts, or of the largest part, takes.
constexpr std::uint64_t max_manifest_cells = 4 * max_object_parts;

/// The seals depend on the whole name, so a manifest is worthless under another.
std::uint64_t container_of(const ObjectName& name) {
  return digest(name.text()).high;
}

}  // namespace

Result<Manifest> read_manifest(Bucket& bucket, const ObjectName& name, std::uint64_t size_bytes,
                               PartBytes part_bytes, const Limit& limit) {
  const auto object = std::make_shared<Object>(Object{name});
  if (name.cells == 0 || name.cells > max_manifest_cells || object->manifest_bytes() > size_bytes) {
    return Manifest{object, true};
  }
  std::vector<disk::Cell> cells(name.cells);
  const Status status = bucket.read(
      blocks_folder, name.text(), 0,
      std::array<std::span<std::byte>, 1>{std::as_writable_bytes(std::span(cells))}, limit);
  if (status.code() == Code::checksum_mismatch) return Manifest{object, true};
  if (!status) return status;

  const std::uint64_t container = container_of(name);
  const std::uint64_t data_bytes = size_bytes - object->manifest_bytes();
  bool is_damaged = false;
  for (std::uint32_t index = 0; index < cells.size() && object->parts.size() < max_object_parts;) {
    std::optional<disk::Record> record = disk::read_record(cells, index, container);
    index += record ? disk::cells_of(cells[index]) : 1;
    is_damaged = is_damaged || !record;
    auto* part = record ? std::get_if<StoredPart>(&record->contents) : nullptr;
    if (part == nullptr) continue;
    const std::uint64_t stored_bytes = part->descriptor.size_bytes;
    if (record->identity == name.identity && part->part < part_bytes.size() &&
        stored_bytes == part_bytes[part->part] && part->offset <= data_bytes &&
        stored_bytes <= data_bytes - part->offset) {
      object->parts.push_back(std::move(*part));
    } else {
      is_damaged = true;
    }
  }
  return Manifest{object, is_damaged};
}

std::vector<std::span<std::byte>> memory_of(const Grant& grant, std::size_t item,
                                            std::uint64_t size_bytes) {
  std::vector<std::span<std::byte>> memory;
  const Grant::Place& place = grant.places[item];
  for (std::size_t extent = place.first_extent; size_bytes != 0; ++extent) {
    memory.emplace_back(grant.extents[extent],
                        std::min<std::uint64_t>(size_bytes, place.extent_bytes));
    size_bytes -= memory.back().size();
  }
  return memory;
}

Checksums checksums_of(std::span<const std::span<std::byte>> memory) {
  Checksums sums;
  std::uint64_t left_in_piece = 0;
  for (std::span<const std::byte> bytes : memory) {
    while (!bytes.empty()) {
      if (left_in_piece == 0) {
        sums.push_back(0);
        left_in_piece = PartDescriptor::piece_bytes;
      }
      const auto next = bytes.first(std::min<std::uint64_t>(bytes.size(), left_in_piece));
      sums.back() = disk::checksum(next, sums.back());
      bytes = bytes.subspan(next.size());
      left_in_piece -= next.size();
    }
  }
  return sums;
}

Chunk copy_out(const Grant& grant, PartBytes part_bytes, std::span<const Checksums> known,
               std::span<const Origin> origins) {
  const std::uint64_t size_bytes = bytes_of(grant.items, part_bytes);
  // NOLINTNEXTLINE(*-avoid-c-arrays)
  Chunk chunk{std::make_unique_for_overwrite<std::byte[]>(size_bytes), size_bytes};
  std::byte* end = chunk.bytes.get();
  for (std::size_t i = 0; i < grant.items.size(); ++i) {
    const Item& item = grant.items[i];
    std::byte* const start = end;
    for (const auto bytes : memory_of(grant, i, part_bytes[item.part])) {
      end = std::ranges::copy(bytes, end).out;
    }
    chunk.parts.push_back(
        {item.key,
         item.part,
         static_cast<std::uint64_t>(start - chunk.bytes.get()),
         {.size_bytes = part_bytes[item.part],
          .checksums =
              known[i].empty() ? checksums_of(std::array{std::span(start, end)}) : known[i],
          .saved_at = origins[i].saved_at,
          .tenant = origins[i].tenant}});
  }
  return chunk;
}

Draft::Draft(const Key& identity, Position position, std::string spec_text)
    : object_{{.identity = identity,
               .position = position,
               .cells = disk::cells_for_body(spec_text.size())}},
      spec_text_(std::move(spec_text)) {}

void Draft::add(const Chunk& chunk, std::span<const Code> codes) {
  chunks_.push_back(chunk.bytes);
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (codes[i] != Code::ok) continue;
    StoredPart& part = object_.parts.emplace_back(chunk.parts[i]);
    const std::span<const std::byte> bytes(chunk.bytes.get() + part.offset,
                                           part.descriptor.size_bytes);
    if (i != 0 && codes[i - 1] == Code::ok) {
      data_.back() = {data_.back().data(), data_.back().size() + bytes.size()};
    } else {
      data_.push_back(bytes);
    }
    part.offset = std::exchange(data_bytes_, data_bytes_ + bytes.size());
    object_.name.cells += disk::cells_for(bytes.size());
  }
}

void Draft::seal(std::uint64_t created_ms, std::uint64_t id, std::uint64_t size_limit) {
  object_.name.created_ms = created_ms;
  object_.name.id = id;
  object_.name.size_limit = size_limit;
}

Status Draft::write(Bucket& bucket, const Limit& limit) const {
  const ObjectName& name = object_.name;
  const std::uint64_t container = container_of(name);
  std::vector<disk::Cell> cells;
  cells.reserve(name.cells);
  disk::append_record(cells, container, {name.identity, {}, disk::Text{no_tenant, spec_text_}});
  for (const StoredPart& part : object_.parts) {
    disk::append_record(cells, container, {name.identity, {}, part});
  }
  std::vector<std::span<const std::byte>> bytes{std::as_bytes(std::span(cells))};
  bytes.insert(bytes.end(), data_.begin(), data_.end());
  const Status status = bucket.create(blocks_folder, name.text(), bytes, limit);
  return status.code() == Code::already_stored ? Status() : status;
}

}  // namespace kvactor::core::store
