#include "core/disk/record.hpp"

#include <algorithm>
#include <cstring>

#include "core/assert.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core::disk {
namespace {

static_assert(PartDescriptor::piece_bytes == piece_bytes, "records store these checksums");

/// How the payload of a record starts in format 2. Its body follows.
struct Attributes {
  std::int64_t saved_at_ns = 0;
  TenantId tenant = no_tenant;
  /// Of a part as it was saved, before its codec. In any other record, of the body.
  std::uint32_t length = 0;
  std::uint8_t kind = 0;
  std::uint8_t codec = 0;
  std::uint16_t reserved = 0;
};

static_assert(sizeof(Attributes) == attributes_bytes);

Attributes attributes_of(const Cell& head, Format format) {
  Attributes attributes;
  if (format == Format::first) {
    attributes.length = head.size_bytes;
    attributes.kind =
        static_cast<std::uint8_t>(head.size_bytes == 0 ? RecordKind::note : RecordKind::part);
  } else {
    std::memcpy(static_cast<void*>(&attributes), head.payload.data(), sizeof attributes);
  }
  return attributes;
}

std::size_t body_offset(Format format) {
  return format == Format::first ? 0 : attributes_bytes;
}

/// Calls `visit` with each range of the cells' payloads that holds some of a body of this size.
template <class Cells, class Visit>
void visit_body(Cells cells, Format format, std::size_t size_bytes, Visit visit) {
  for (std::size_t done = 0; done < size_bytes;) {
    const std::size_t at = body_offset(format) + done;
    const std::size_t count = std::min(size_bytes - done, payload_bytes - at % payload_bytes);
    visit(std::span(cells[at / payload_bytes].payload).subspan(at % payload_bytes, count), done);
    done += count;
  }
}

void read_body(std::span<const Cell> record, Format format, std::span<std::byte> body) {
  visit_body(record, format, body.size(),
             [body](auto bytes, std::size_t at) { std::ranges::copy(bytes, &body[at]); });
}

bool has_valid_fields(const Cell& head, Format format) {
  constexpr WriteId write_limit = WriteId{1} << 62U;
  const std::uint32_t length = attributes_of(head, format).length;
  if (head.part >= max_parts) return false;
  switch (kind_of(head, format)) {
    case RecordKind::part:
      return head.size_bytes != 0 && head.size_bytes <= max_part_bytes &&
             length == head.size_bytes && head.write < write_limit;
    case RecordKind::note:
      return head.size_bytes == 0 && (format == Format::first || length >= sizeof(Mark));
    case RecordKind::text:
      return head.size_bytes == 0 && length <= max_spec_text_bytes;
    case RecordKind::unknown:
      break;
  }
  return true;
}

}  // namespace

RecordKind kind_of(const Cell& head, Format format) {
  const Attributes attributes = attributes_of(head, format);
  if (attributes.codec != static_cast<std::uint8_t>(Codec::raw)) return RecordKind::unknown;
  return std::min(static_cast<RecordKind>(attributes.kind), RecordKind::unknown);
}

std::uint32_t cells_of(const Cell& head, Format format) {
  const std::uint64_t body_bytes =
      head.size_bytes == 0 ? attributes_of(head, format).length : checksums_bytes(head.size_bytes);
  return static_cast<std::uint32_t>(
      std::max<std::uint64_t>(divide_up(body_offset(format) + body_bytes, payload_bytes), 1));
}

void append_record(std::vector<Cell>& cells, std::uint64_t container, const Record& record,
                   std::uint32_t first_index) {
  Cell head{.identity = record.identity, .epoch = record.epoch, .key = {}};
  Attributes attributes;
  std::span<const std::byte> body;
  if (const auto* part = std::get_if<PartRecord>(&record.contents)) {
    const PartDescriptor& descriptor = part->descriptor;
    KVACTOR_ASSERT(descriptor.size_bytes != 0 &&
                   descriptor.checksums.size() == descriptor.pieces());
    head.key = part->key;
    head.write = descriptor.owner;
    head.offset = part->offset;
    head.size_bytes = static_cast<std::uint32_t>(descriptor.size_bytes);
    head.part = static_cast<std::uint16_t>(part->part);
    body = std::as_bytes(std::span(descriptor.checksums));
    attributes = {descriptor.saved_at.time_since_epoch().count(), descriptor.tenant,
                  head.size_bytes, static_cast<std::uint8_t>(RecordKind::part),
                  static_cast<std::uint8_t>(descriptor.codec)};
  } else if (const auto* note = std::get_if<Note>(&record.contents)) {
    head.key = {note->mark.count, note->mark.id};
    body = std::as_bytes(std::span(&note->store_position, 1));
    attributes = {.length = sizeof(Mark), .kind = static_cast<std::uint8_t>(RecordKind::note)};
  } else {
    const Text& text = std::get<Text>(record.contents);
    KVACTOR_ASSERT(text.text.size() <= max_spec_text_bytes);
    body = std::as_bytes(std::span(text.text));
    attributes = {.tenant = text.tenant,
                  .length = static_cast<std::uint32_t>(body.size()),
                  .kind = static_cast<std::uint8_t>(RecordKind::text)};
  }

  const std::size_t first = cells.size();
  cells.resize(first + cells_for_body(body.size()), head);
  const std::span<Cell> added = std::span(cells).subspan(first);
  std::memcpy(added[0].payload.data(), &attributes, sizeof attributes);
  visit_body(added, Format::current, body.size(), [body](auto bytes, std::size_t at) {
    std::copy_n(&body[at], bytes.size(), bytes.begin());
  });
  for (std::uint32_t ordinal = 0; ordinal < added.size(); ++ordinal) {
    added[ordinal].ordinal = static_cast<std::uint16_t>(ordinal);
    added[ordinal].seal = seal_of(added[ordinal], container,
                                  static_cast<std::uint32_t>(first_index + first + ordinal));
  }
}

bool is_whole(std::span<const Cell> record, std::uint64_t container, std::uint32_t index,
              Format format) {
  if (record.empty() || record.size() != cells_of(record[0], format)) return false;
  for (std::uint32_t ordinal = 0; ordinal < record.size(); ++ordinal) {
    const Cell& cell = record[ordinal];
    if (cell.ordinal != ordinal || cell.seal != seal_of(cell, container, index + ordinal, format) ||
        std::memcmp(&cell, record.data(), offsetof(Cell, ordinal)) != 0) {
      return false;
    }
  }
  return has_valid_fields(record[0], format);
}

Record decode(std::span<const Cell> record, Format format) {
  const Cell& head = record[0];
  const Attributes attributes = attributes_of(head, format);
  Record decoded{head.identity, head.epoch};
  const RecordKind kind = kind_of(head, format);
  if (kind == RecordKind::part) {
    auto& part = decoded.contents.emplace<PartRecord>();
    part.key = head.key;
    part.part = head.part;
    part.offset = head.offset;
    PartDescriptor& descriptor = part.descriptor;
    descriptor.owner = head.write;
    descriptor.size_bytes = head.size_bytes;
    descriptor.saved_at = WallTime(Duration(attributes.saved_at_ns));
    descriptor.tenant = attributes.tenant;
    descriptor.checksums.resize(descriptor.pieces());
    read_body(record, format, std::as_writable_bytes(std::span(descriptor.checksums)));
  } else if (kind == RecordKind::note) {
    auto& note = decoded.contents.emplace<Note>(Note{{head.key.high, head.key.low}});
    if (format != Format::first) {
      read_body(record, format, std::as_writable_bytes(std::span(&note.store_position, 1)));
    }
  } else if (kind == RecordKind::text) {
    auto& text = decoded.contents.emplace<Text>(Text{attributes.tenant});
    text.text.resize(attributes.length);
    read_body(record, format, std::as_writable_bytes(std::span(text.text)));
  }
  return decoded;
}

std::optional<Record> read_record(std::span<const Cell> cells, std::uint32_t index,
                                  std::uint64_t container) {
  if (index >= cells.size() || cells_of(cells[index]) > cells.size() - index) return std::nullopt;
  const auto record = cells.subspan(index, cells_of(cells[index]));
  if (!is_whole(record, container, index, Format::current)) return std::nullopt;
  return decode(record, Format::current);
}

}  // namespace kvactor::core::disk
