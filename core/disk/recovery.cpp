#include "core/disk/recovery.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::core::disk {
namespace {

using Regions = std::map<std::uint64_t, Region>;

Status failed(const char* action, const std::string& name, Errno error) {
  if (error == 0) return {};
  return refuse(Code::file_io_error, "cannot {} {}: {}", action, name,
                std::generic_category().message(error));
}

Result<Regions> open_regions(Folder& folder) {
  const Result<std::vector<std::string>> names = folder.list();
  if (!names) return names.status();
  for (const std::string& name : *names) {
    if (const auto parsed = parse_name(name); parsed && parsed->format > format_version) {
      return refuse(Code::invalid_config,
                    "{} is in format {}, and this version of kvactor knows formats up to {}: "
                    "upgrade it, or use another folder",
                    name, parsed->format, format_version);
    }
  }
  Regions regions;
  for (const std::string& name : *names) {
    const auto parsed = parse_name(name);
    if (!parsed) continue;
    Result<Folder::Opened> opened = folder.open(name);
    if (!opened) return opened.status();
    Region& region = regions[parsed->region];
    region.number = parsed->region;
    const bool is_index = parsed->kind == FileKind::index;
    (is_index ? region.index_file : region.data_file) = std::move(opened->file);
    (is_index ? region.index_bytes : region.data_bytes) = opened->size_bytes;
  }
  return regions;
}

/// Reads the index files, and tells bad sectors, which are given up, from a disk that is out and
/// may be back in a minute.
class IndexReader {
 public:
  explicit IndexReader(const Regions& regions) : regions_(regions) {}

  /// An error once the disk as a whole has failed.
  [[nodiscard]] const Status& status() const { return status_; }
  [[nodiscard]] std::uint64_t bad_pages() const { return bad_pages_; }

  /// A bad page counts as blank. It is also marked dirty, or its old cells might be readable at the
  /// next start.
  void read(Region& region, std::uint32_t page, std::span<std::byte> bytes) {
    if (!status_) return;
    Errno error = try_read(*region.index_file, page, bytes);
    if (error != 0 && bytes.size() > page_bytes) {
      for (; !bytes.empty(); bytes = bytes.subspan(page_bytes)) {
        read(region, page++, bytes.first(page_bytes));
      }
      return;
    }
    // A sector is bad only if it fails while the disk works both before and after.
    bool is_bad = is_bad_sector(error) && does_disk_work();
    if (is_bad) error = try_read(*region.index_file, page, bytes);
    if (error == 0) return;
    is_bad = is_bad && is_bad_sector(error) && does_disk_work();
    if (!is_bad) status_ = failed("read", name_of(region.number, FileKind::index), error);
    std::ranges::fill(bytes, std::byte{0});
    region.cells.dirty.insert(page);
    ++bad_pages_;
  }

 private:
  static bool is_bad_sector(Errno error) {
    return error == EIO || error == ENODATA || error == EILSEQ || error == EBADMSG;
  }

  static Errno try_read(File& file, std::uint32_t page, std::span<std::byte> bytes) {
    Errno error = EIO;
    for (int attempt = 0; attempt < attempts && error > 0; ++attempt) {
      error = file.read_or_write(Access::read, page * page_bytes, {bytes});
    }
    return error == end_of_file ? 0 : error;
  }

  [[nodiscard]] bool does_disk_work() const {
    const Pages page(page_bytes);
    return std::ranges::any_of(regions_, [&](const auto& each) {
      const Region& region = each.second;
      return region.data_bytes != 0 && try_read(*region.data_file, 0, page.bytes()) == 0;
    });
  }

  const Regions& regions_;
  Status status_;
  std::uint64_t bad_pages_ = 0;
};

void read_index(Region& region, std::uint64_t room_bytes, IndexReader& reader) {
  const auto cells = static_cast<std::uint32_t>(std::min<std::uint64_t>(
      std::min(region.index_bytes, room_bytes) / sizeof(Cell), max_region_cells));
  region.cells.resize(cells);
  for (std::uint32_t first = 0; first < cells; first += IndexImage::chunk_cells) {
    const std::uint32_t page = first / cells_per_page;
    const std::uint64_t size_bytes =
        index_bytes_for(std::min(cells - first, IndexImage::chunk_cells));
    reader.read(region, page, region.cells.bytes_from(page).first(size_bytes));
  }
  region.cells.resize(static_cast<std::uint32_t>(round_up(cells, cells_per_page)));
}

/// In a note these fields are reserved, so they may hold anything.
bool has_valid_part(const Region& region, const Cell& head) {
  constexpr WriteId write_limit = WriteId{1} << 62U;
  if (head.size_bytes == 0) return true;
  return head.size_bytes <= max_part_bytes && head.write < write_limit &&
         head.offset % (shares_pages(head.size_bytes) ? packing_bytes : page_bytes) == 0 &&
         head.offset <= region.data_bytes && head.size_bytes <= region.data_bytes - head.offset;
}

bool is_whole_record(const Region& region, std::uint32_t first) {
  const Cell& head = region.cells[first];
  if (!head.starts_record() || head.part >= max_parts || !has_valid_part(region, head) ||
      cells_for(head.size_bytes) > region.cells.size() - first) {
    return false;
  }
  for (std::uint32_t ordinal = 0; ordinal < cells_for(head.size_bytes); ++ordinal) {
    const Cell& cell = region.cells[first + ordinal];
    if (cell.seal != seal_of(cell, region.number, first + ordinal) || cell.ordinal != ordinal ||
        std::memcmp(&cell, &head, offsetof(Cell, ordinal)) != 0) {
      return false;
    }
  }
  return true;
}

/// Keeps the leading records that fit in `room_bytes`, and blanks all else.
void keep_valid_records(Region& region, std::uint64_t room_bytes, Recovered& recovered) {
  static constexpr Cell blank{};
  std::uint32_t end = 0;
  for (std::uint32_t index = 0; index < region.cells.size();) {
    const Cell& cell = region.cells[index];
    const bool is_whole = is_whole_record(region, index);
    const std::uint32_t next = index + (is_whole ? cells_for(cell.size_bytes) : 1);
    const std::uint64_t part_end = cell.size_bytes == 0 ? 0 : cell.offset + cell.size_bytes;
    const std::uint64_t data_end = std::max(region.data_end, round_up(part_end, page_bytes));
    if (is_whole && data_end + index_bytes_for(next) <= room_bytes) {
      region.data_end = data_end;
      ++region.records;
      index = end = next;
    } else if (std::memcmp(&cell, &blank, sizeof(Cell)) == 0) {
      ++index;
    } else {
      recovered.damaged_cells += is_whole ? 0 : 1;
      recovered.has_shrunk |= is_whole;
      while (index < next) region.cells.set(index++, blank);
    }
  }
  region.cells.resize(end);
  region.written_cells = region.synced_cells = end;
}

/// Cuts the files down to the records that were kept. The index goes first, so that no cell is
/// left that points at what is written next.
Status trim(Region& region) {
  const auto cut = [&](File& file, FileKind kind, std::uint64_t& size, std::uint64_t wanted) {
    const Errno error = size > wanted ? file.resize(wanted) : 0;
    size = wanted;
    return failed("shorten", name_of(region.number, kind), error);
  };
  const Status status = cut(*region.index_file, FileKind::index, region.index_bytes,
                            index_bytes_for(region.cells.size()));
  return status ? cut(*region.data_file, FileKind::data, region.data_bytes, region.data_end)
                : status;
}

Status erase(Folder& folder, std::uint64_t region) {
  for (const FileKind kind : {FileKind::index, FileKind::data}) {
    const std::string name = name_of(region, kind);
    if (Status status = failed("delete", name, folder.erase(name)); !status) return status;
  }
  return {};
}

}  // namespace

Result<Recovered> recover(Folder& folder, std::uint64_t capacity_bytes) {
  Result<Regions> found = open_regions(folder);
  if (!found) return found.status();

  Recovered recovered{std::make_unique<Catalog>(), {}};
  IndexReader reader(*found);
  std::uint64_t room_bytes = capacity_bytes;
  for (auto next = found->end(); next != found->begin();) {
    Region& region = (--next)->second;
    if (!region.index_file || !region.data_file) continue;
    recovered.has_shrunk |= region.index_bytes > room_bytes;
    read_index(region, room_bytes, reader);
    keep_valid_records(region, room_bytes, recovered);
    room_bytes -= region.data_end + index_bytes_for(region.cells.size());
  }
  if (!reader.status()) return reader.status();
  recovered.damaged_cells += reader.bad_pages() * cells_per_page;

  for (auto& [number, region] : *found) {
    if (Status status = region.records == 0 ? erase(folder, number) : trim(region); !status) {
      return status;
    }
  }
  std::erase_if(*found, [](const auto& each) { return each.second.records == 0; });
  recovered.catalog->regions = std::move(*found);
  recovered.holdings = recovered.catalog->restore();
  return recovered;
}

}  // namespace kvactor::core::disk
