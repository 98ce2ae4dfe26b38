#include "core/disk/recovery.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "core/disk/record.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::core::disk {
namespace {

using Regions = std::map<std::uint64_t, Region>;

Status failed(const char* action, const std::string& name, Errno error) {
  if (error == 0) return {};
  return refuse(Code::file_io_error, "cannot {} {}: {}", action, name,
                std::generic_category().message(error));
}

/// What a folder holds.
struct Listing {
  /// Each has both its files.
  Regions regions;
  /// The files that belong to no region.
  std::vector<std::string> strays;
};

Result<Listing> open_regions(Folder& folder) {
  const Result<std::vector<std::string>> names = folder.list();
  if (!names) return names.status();
  for (const std::string& name : *names) {
    if (const auto parsed = parse_name(name); parsed && parsed->is_of_later_format()) {
      return refuse(Code::invalid_config,
                    "{} is in format {}, and this version of kvactor knows formats up to {}: "
                    "upgrade it, or use another folder",
                    name, parsed->format, static_cast<int>(Format::current));
    }
  }
  std::map<std::pair<std::uint64_t, Format>, Region, std::greater<>> pairs;
  for (const std::string& name : *names) {
    const auto parsed = parse_name(name);
    if (!parsed) continue;
    Result<Folder::Opened> opened = folder.open(name);
    if (!opened) return opened.status();
    const auto format = static_cast<Format>(parsed->format);
    Region& region = pairs[{parsed->region, format}];
    region.number = parsed->region;
    region.format = format;
    const bool is_index = parsed->kind == FileKind::index;
    (is_index ? region.index_file : region.data_file) = std::move(opened->file);
    (is_index ? region.index_bytes : region.data_bytes) = opened->size_bytes;
    if (!is_index) region.modified_at = opened->modified_at;
  }
  // A loss of power can bring back an empty region of format 1 whose number has been used again.
  Listing listing;
  for (auto& [name, region] : pairs) {
    const auto& [number, format] = name;
    if (region.index_file && region.data_file && !listing.regions.contains(number)) {
      listing.regions.emplace(number, std::move(region));
      continue;
    }
    listing.strays.push_back(name_of(number, FileKind::index, format));
    listing.strays.push_back(name_of(number, FileKind::data, format));
  }
  return listing;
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
    if (!is_bad)
      status_ = failed("read", name_of(region.number, FileKind::index, region.format), error);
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
  // A cell that the end of the file cuts short is damaged, even if the bytes that it lacks were 0.
  const bool is_last = cells == region.index_bytes / sizeof(Cell);
  if (is_last && cells < region.cells.size() && region.cells[cells].seal != 0) {
    Cell cut = region.cells[cells];
    cut.seal = 0;
    region.cells.set(cells, cut);
  }
}

bool lies_within_data(const Region& region, const Cell& head) {
  if (head.size_bytes == 0) return true;
  return head.offset % (shares_pages(head.size_bytes) ? packing_bytes : page_bytes) == 0 &&
         head.offset <= region.data_bytes && head.size_bytes <= region.data_bytes - head.offset;
}

/// The number of cells in the whole record that starts here, or 0.
std::uint32_t whole_cells(const Region& region, std::uint32_t first, std::vector<Cell>& buffer) {
  const Cell& head = region.cells[first];
  if (!head.starts_record() || !lies_within_data(region, head)) return 0;
  const std::uint32_t count = cells_of(head, region.format);
  // The length that a damaged cell claims is not worth copying.
  if (count > 1 && head.seal != seal_of(head, region.number, first, region.format)) return 0;
  const auto record = region.cells.run(first, count, buffer);
  return is_whole(record, region.number, first, region.format) ? count : 0;
}

/// Keeps the leading records that fit in `room_bytes`, and blanks all else. That includes the
/// records that only a later release understands, since a removal could not find them.
void keep_valid_records(Region& region, std::uint64_t room_bytes, Recovered& recovered) {
  static constexpr Cell blank{};
  std::vector<Cell> buffer;
  std::uint32_t end = 0;
  for (std::uint32_t index = 0; index < region.cells.size();) {
    const Cell& cell = region.cells[index];
    const std::uint32_t count = whole_cells(region, index, buffer);
    const RecordKind kind = count == 0 ? RecordKind::unknown : kind_of(cell, region.format);
    const std::uint32_t next = index + std::max(count, 1U);
    const std::uint64_t part_end = cell.size_bytes == 0 ? 0 : cell.offset + cell.size_bytes;
    const std::uint64_t data_end = std::max(region.data_end, round_up(part_end, page_bytes));
    if (kind != RecordKind::unknown && data_end + index_bytes_for(next) <= room_bytes) {
      region.data_end = data_end;
      region.records += kind == RecordKind::text ? 0 : 1;
      index = end = next;
    } else if (std::memcmp(&cell, &blank, sizeof(Cell)) == 0) {
      ++index;
    } else {
      recovered.damaged_cells += count == 0 ? 1 : 0;
      recovered.has_shrunk |= kind != RecordKind::unknown;
      while (index < next) region.cells.set(index++, blank);
    }
  }
  if (region.records == 0) {
    region.cells = {};
  } else {
    region.cells.resize(end);
  }
  region.written_cells = region.synced_cells = region.cells.size();
}

/// Cuts the files down to the records that were kept. The index goes first, so that no cell is
/// left that points at what is written next.
Status trim(Region& region) {
  const auto cut = [&](File& file, FileKind kind, std::uint64_t& size, std::uint64_t wanted) {
    const Errno error = size > wanted ? file.resize(wanted) : 0;
    size = wanted;
    return failed("shorten", name_of(region.number, kind, region.format), error);
  };
  const Status status = cut(*region.index_file, FileKind::index, region.index_bytes,
                            index_bytes_for(region.cells.size()));
  return status ? cut(*region.data_file, FileKind::data, region.data_bytes, region.data_end)
                : status;
}

Status erase(Folder& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (Status status = failed("delete", name, folder.erase(name)); !status) return status;
  }
  return {};
}

}  // namespace

Result<Recovered> recover(Folder& folder, std::uint64_t capacity_bytes) {
  Result<Listing> listing = open_regions(folder);
  if (!listing) return listing.status();
  Regions& found = listing->regions;

  Recovered recovered{std::make_unique<Catalog>(), {}};
  IndexReader reader(found);
  std::uint64_t room_bytes = capacity_bytes;
  for (auto next = found.end(); next != found.begin();) {
    Region& region = (--next)->second;
    recovered.has_shrunk |= region.index_bytes > room_bytes;
    read_index(region, room_bytes, reader);
    keep_valid_records(region, room_bytes, recovered);
    room_bytes -= region.data_end + index_bytes_for(region.cells.size());
  }
  if (!reader.status()) return reader.status();
  recovered.damaged_cells += reader.bad_pages() * cells_per_page;

  for (auto& [number, region] : found) {
    if (region.records == 0) {
      listing->strays.push_back(name_of(number, FileKind::index, region.format));
      listing->strays.push_back(name_of(number, FileKind::data, region.format));
    } else if (Status status = trim(region); !status) {
      return status;
    }
  }
  if (Status status = erase(folder, listing->strays); !status) return status;
  std::erase_if(found, [](const auto& each) { return each.second.records == 0; });
  recovered.catalog->regions = std::move(found);
  recovered.holdings = recovered.catalog->restore();
  return recovered;
}

}  // namespace kvactor::core::disk
