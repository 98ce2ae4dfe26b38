// Opening a folder. An input is a capacity, and then steps that write index files and damage them.
// The steps seal their cells, since no mutation would find a checksum.

#include <cerrno>
#include <map>
#include <tuple>

#include "core/disk/record.hpp"
#include "core/disk/recovery.hpp"
#include "core/model/limits.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {
namespace {

using namespace core::disk;
using core::page_bytes;

constexpr std::size_t max_regions = 4;
constexpr std::size_t max_cells = 2 * IndexImage::chunk_cells;
constexpr std::uint64_t ample_bytes = std::uint64_t{1} << 50U;

/// Past its cells it is a hole, so a data file of any size costs nothing.
struct SparseFile final : File {
  std::vector<Cell> cells;
  std::uint64_t size_bytes = 0;

  Errno read_or_write(Access access, std::uint64_t offset, const Spans& memory) noexcept override {
    FUZZ_CHECK(access == Access::read && memory.size() == 1 && offset % page_bytes == 0);
    const std::uint64_t end = offset + memory[0].size();
    const std::uint64_t stored = std::min({end, size_bytes, cells.size() * sizeof(Cell)});
    if (offset < stored) {
      std::memcpy(memory[0].data(), &cells[offset / sizeof(Cell)], stored - offset);
    }
    return end > size_bytes ? end_of_file : 0;
  }
  Errno resize(std::uint64_t wanted_bytes) noexcept override {
    size_bytes = wanted_bytes;
    return 0;
  }
  Errno sync() noexcept override { return 0; }
  [[nodiscard]] bool is_deleted() const noexcept override { return false; }
  [[nodiscard]] int descriptor() const noexcept override { return -1; }
};

struct SparseFolder final : Folder {
  std::map<std::string, std::shared_ptr<SparseFile>> files;

  SparseFile& file(const std::string& name) {
    if (!files.contains(name)) files[name] = std::make_shared<SparseFile>();
    return *files[name];
  }

  Result<std::vector<std::string>> list() override {
    std::vector<std::string> names;
    names.reserve(files.size());
    for (const auto& each : files) names.push_back(each.first);
    return names;
  }
  Result<Opened> open(const std::string& name) override {
    return Opened{files.at(name), files.at(name)->size_bytes};
  }
  Errno erase(const std::string& name) noexcept override {
    files.erase(name);
    return 0;
  }
  Errno create(const std::string& /*name*/, std::shared_ptr<File>& /*created*/) noexcept override {
    return EROFS;
  }
  Errno rename(const std::string& /*from*/, const std::string& /*to*/) noexcept override {
    return EROFS;
  }
  Errno sync() noexcept override { return 0; }
  std::uint64_t free_bytes() noexcept override { return UINT64_MAX; }
};

enum class Step : std::uint8_t { region, record, patch, damage, cut, other_file, count };

/// A record in few bytes, so that records often have a cache, an epoch, a key or a write in common.
struct Sketch {
  std::uint8_t identity = 0;
  std::uint8_t epoch = 0;
  std::uint8_t key = 0;
  std::uint8_t write = 0;
  std::uint16_t part = 0;
  std::uint16_t offset_in_64s = 0;
  std::uint32_t size_bytes = 0;
};

/// Where docs/disk-format.md puts the attributes that the reader acts on, within the payload.
constexpr std::size_t length_at = 16;
constexpr std::size_t kind_at = 20;
constexpr std::size_t codec_at = 21;

std::uint32_t length_in(const Cell& head) {
  std::uint32_t length = 0;
  std::memcpy(&length, &head.payload[length_at], sizeof length);
  return length;
}

std::uint64_t count_cells(const Cell& head, Format format) {
  const std::uint64_t pieces = core::divide_up(head.size_bytes, piece_bytes);
  if (format == Format::first) return std::max<std::uint64_t>(core::divide_up(pieces, 13), 1);
  return core::divide_up(24 + (pieces != 0 ? 4 * pieces : length_in(head)), 52);
}

/// A sketch without a size is a note, or with a part's index a text of that length.
void append(SparseFile& index, std::uint64_t region, Format format, const Sketch& sketch) {
  Cell head{.identity = {0, sketch.identity % 2U},
            .epoch = {sketch.epoch / 2U % 4U, sketch.epoch % 2U},
            .key = {sketch.key % 4U, 1},
            .write = sketch.write % 4U,
            .offset = sketch.offset_in_64s * packing_bytes,
            .size_bytes = sketch.size_bytes,
            .part = sketch.part};
  if (format != Format::first) {
    const bool is_text = sketch.size_bytes == 0 && sketch.part != 0;
    const std::uint32_t length = is_text                  ? sketch.part
                                 : sketch.size_bytes == 0 ? 16
                                                          : sketch.size_bytes;
    std::memcpy(&head.payload[length_at], &length, sizeof length);
    head.payload[kind_at] = static_cast<std::byte>(is_text ? 2 : sketch.size_bytes == 0 ? 1 : 0);
    head.payload[attributes_bytes] = std::byte{sketch.write};
  }
  for (Cell cell = head; cell.ordinal < count_cells(head, format) && index.cells.size() < max_cells;
       ++cell.ordinal) {
    cell.seal = seal_of(cell, region, static_cast<std::uint32_t>(index.cells.size()), format);
    index.cells.push_back(cell);
  }
  index.size_bytes = index.cells.size() * sizeof(Cell);
}

void check_name(const std::string& name) {
  const std::optional<FileName> parsed = parse_name(name);
  FUZZ_CHECK(!parsed || parsed->is_of_later_format() ||
             name_of(parsed->region, parsed->kind, static_cast<Format>(parsed->format)) == name);
}

SparseFolder folder_of(Input steps) {
  SparseFolder folder;
  std::uint64_t region = 0;
  Format format = Format::current;
  while (!steps.empty()) {
    const auto step = static_cast<Step>(steps.take() % static_cast<int>(Step::count));
    if (step == Step::region) {
      const std::uint8_t choice = steps.take();
      region = choice % max_regions;
      format = choice / max_regions % 2 == 0 ? Format::current : Format::first;
      folder.file(name_of(region, FileKind::data, format)).size_bytes = steps.take<std::uint32_t>();
      continue;
    }
    if (step == Step::other_file) {
      const std::string name(steps.take_until("\n"));
      check_name(name);
      folder.file(name);
      continue;
    }
    SparseFile& index = folder.file(name_of(region, FileKind::index, format));
    if (step == Step::record) {
      append(index, region, format, steps.take<Sketch>());
    } else if (step == Step::cut) {
      index.size_bytes -= std::min<std::uint64_t>(index.size_bytes, steps.take());
    } else if (!index.cells.empty()) {
      const auto at = static_cast<std::uint32_t>(steps.take() % index.cells.size());
      Cell& cell = index.cells[at];
      const std::size_t byte = steps.take() % sizeof(Cell);
      reinterpret_cast<std::uint8_t*>(&cell)[byte] ^= steps.take();
      if (step == Step::patch) cell.seal = seal_of(cell, region, at, format);
    }
  }
  return folder;
}

/// What counts of a folder.
struct Contents {
  /// By identity.
  std::map<Key, std::pair<Epoch, Mark>> caches;
  /// By identity, key and part.
  std::map<std::tuple<Key, Key, std::uint32_t>, Position> parts;

  bool operator==(const Contents&) const = default;
};

/// Whether a part or a note starts here.
bool counts(const SparseFile& index, std::uint32_t first, std::uint64_t region, Format format,
            std::uint64_t data_bytes) {
  const Cell& head = index.cells[first];
  const std::uint64_t end = first + count_cells(head, format);
  if (end * sizeof(Cell) > index.size_bytes) return false;
  for (std::uint32_t at = first; at < end; ++at) {
    const Cell& cell = index.cells[at];
    if (cell.ordinal != at - first || cell.seal != seal_of(cell, region, at, format) ||
        std::memcmp(&cell, &head, offsetof(Cell, ordinal)) != 0) {
      return false;
    }
  }
  if (head.part >= core::max_parts) return false;
  if (format != Format::first) {
    const bool is_note = head.size_bytes == 0;
    if (head.payload[codec_at] != std::byte{0} || head.payload[kind_at] != std::byte{is_note} ||
        (is_note ? length_in(head) < 16 : length_in(head) != head.size_bytes)) {
      return false;
    }
  }
  if (head.size_bytes == 0) return true;
  return head.size_bytes <= core::max_part_bytes && head.write >> 62U == 0 &&
         head.offset % (head.size_bytes < page_bytes ? packing_bytes : page_bytes) == 0 &&
         head.offset <= data_bytes && head.offset + head.size_bytes <= data_bytes;
}

/// The rules of docs/disk-format.md, in the plainest way.
Contents expected_of(const SparseFolder& folder) {
  std::map<Position, Cell> records;
  for (const auto& [name, index] : folder.files) {
    const std::optional<FileName> parsed = parse_name(name);
    if (!parsed || parsed->is_of_later_format() || parsed->kind != FileKind::index) continue;
    const auto format = static_cast<Format>(parsed->format);
    if (format == Format::first &&
        folder.files.contains(name_of(parsed->region, FileKind::index)) &&
        folder.files.contains(name_of(parsed->region, FileKind::data))) {
      continue;
    }
    const auto data = folder.files.find(name_of(parsed->region, FileKind::data, format));
    for (std::uint32_t at = 0; data != folder.files.end() && at < index->cells.size(); ++at) {
      if (!counts(*index, at, parsed->region, format, data->second->size_bytes)) continue;
      records[position_of(parsed->region, at)] = index->cells[at];
    }
  }
  Contents contents;
  for (const auto& [position, cell] : records) {
    const Mark mark = cell.size_bytes == 0 ? Mark{cell.key.high, cell.key.low} : Mark();
    auto& highest = contents.caches[cell.identity];
    highest = std::max(highest, std::pair(cell.epoch, mark));
  }
  for (const auto& [position, cell] : records) {
    if (cell.size_bytes == 0 || cell.epoch != contents.caches[cell.identity].first) continue;
    contents.parts[{cell.identity, cell.key, cell.part}] = position;
  }
  return contents;
}

/// Opens every cache.
Contents contents_of(Recovered& recovered) {
  Contents contents;
  Catalog& catalog = *recovered.catalog;
  for (const auto& [identity, holdings] : recovered.holdings) {
    const auto cache = static_cast<core::CacheId>(contents.caches.size());
    contents.caches[identity] = {holdings.epoch, holdings.mark};
    catalog.add_cache(cache, identity, 1);
    for (const core::Written& written : holdings.parts) {
      const auto part = static_cast<std::uint32_t>(written.part);
      const Position position = catalog.find(cache, written.key, part);
      FUZZ_CHECK(position != nowhere);
      const Cell& cell = catalog.cell_at(position);
      FUZZ_CHECK(cell.offset + cell.size_bytes <= catalog.region_at(position).data_bytes);
      FUZZ_CHECK(catalog.descriptor_at(position).checksums.size() * piece_bytes >= cell.size_bytes);
      contents.parts[{identity, written.key, part}] = position;
    }
  }
  return contents;
}

/// A record that can be read is written as cells that read the same.
void check_round_trips(const SparseFolder& folder) {
  for (const auto& [name, file] : folder.files) {
    const std::optional<FileName> parsed = parse_name(name);
    for (std::uint32_t at = 0; parsed && at < file->cells.size(); ++at) {
      const std::optional<Record> record = read_record(file->cells, at, parsed->region);
      if (!record || std::holds_alternative<UnknownRecord>(record->contents)) continue;
      std::vector<Cell> cells;
      append_record(cells, 7, *record);
      FUZZ_CHECK(read_record(cells, 0, 7) == record);
    }
  }
}

/// As the tier's first commit does.
void write_back(const Catalog& catalog) {
  for (const auto& [number, region] : catalog.regions) {
    auto& index = static_cast<SparseFile&>(*region.index_file);
    for (const std::uint32_t page : region.cells.dirty) {
      const std::size_t end = std::size_t{page + 1} * cells_per_page;
      index.cells.resize(std::max(index.cells.size(), end));
      index.size_bytes = std::max(index.size_bytes, end * sizeof(Cell));
      std::memcpy(&index.cells[end - cells_per_page], region.cells.bytes_from(page).data(),
                  page_bytes);
    }
  }
}

/// As when the regions retire, each part is reported lost exactly once.
void check_retirement(Catalog& catalog, std::size_t parts) {
  for (auto& [number, region] : catalog.regions) {
    for (std::uint32_t cell = 0; cell < region.cells.size(); ++cell) {
      catalog.discard(region, cell, Catalog::Cause::age);
    }
    FUZZ_CHECK(region.records == 0);
  }
  FUZZ_CHECK(catalog.take_losses().size() == parts);
}

}  // namespace

std::vector<std::string> seeds() {
  const auto region = [](std::uint8_t number) {
    return bytes_of(Step::region, number, std::uint32_t{4_MiB});
  };
  const auto record = [](const Sketch& sketch) { return bytes_of(Step::record, sketch); };
  const std::string small = record({.key = 1, .write = 1, .size_bytes = 100});
  const std::string large =
      record({.write = 2, .part = 1, .offset_in_64s = 64, .size_bytes = 1_MiB});
  const std::string note = record({.epoch = 3, .key = 2});
  const std::string ample = bytes_of(std::uint16_t{0});
  const std::string text = record({.part = 100});
  constexpr std::uint8_t in_format_1 = max_regions;
  return {
      ample + region(in_format_1 + 1) + small + large + note + region(2) + text + small,
      ample + region(in_format_1 + 1) + large + region(1) + text + small + note,
      ample + region(1) + small + large + region(2) + small + small,
      ample + region(1) + small + note + record({.identity = 1, .write = 1, .size_bytes = 4096}),
      bytes_of(std::uint16_t{4}) + region(1) + small + large + region(2) + small,
      ample + region(3) + small + large + bytes_of(Step::patch) + std::string("\0\x20\1", 3) +
          bytes_of(Step::damage) + "\2\x48\1" + small + bytes_of(Step::cut, '\1'),
      ample + region(0) + small + bytes_of(Step::other_file) + "kvactor-3-000000000001.index",
      ample + bytes_of(Step::other_file) + name_of(7, FileKind::data),
  };
}

void run(std::string_view input) {
  Input steps(input);
  const auto pages = steps.take<std::uint16_t>();
  const std::uint64_t capacity_bytes = pages == 0 ? ample_bytes : pages * page_bytes;
  SparseFolder folder = folder_of(steps);
  const Contents expected = expected_of(folder);
  const auto files = folder.files;
  check_round_trips(folder);

  Result<Recovered> first = recover(folder, capacity_bytes);
  if (!accepted(first)) return FUZZ_CHECK(folder.files == files);
  const Contents found = contents_of(*first);
  FUZZ_CHECK(first->has_shrunk ? pages != 0 : found == expected);
  std::uint64_t used_bytes = 0;
  for (const auto& [name, file] : files) {
    if (!parse_name(name)) FUZZ_CHECK(folder.files.contains(name));
    if (folder.files.contains(name)) used_bytes += file->size_bytes;
  }
  FUZZ_CHECK(used_bytes <= capacity_bytes);

  write_back(*first->catalog);
  Result<Recovered> second = recover(folder, capacity_bytes);
  FUZZ_CHECK(second.ok() && second->damaged_cells == 0 && !second->has_shrunk);
  FUZZ_CHECK(contents_of(*second) == found);
  check_retirement(*second->catalog, found.parts.size());
}

}  // namespace kvactor::fuzz
