#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "core/disk/format.hpp"
#include "core/disk/io/device.hpp"
#include "core/disk/io/pages.hpp"
#include "core/disk/members/opening.hpp"

// The work on files that may block for long. Each task lists its inputs and then its results, which
// `run` fills in on another thread. A task refers to nothing that the tier changes meanwhile.

namespace kvactor::core::disk {

/// The data file of a retired region, which the next region takes over. Overwriting a file's blocks
/// is faster than freeing them and allocating others.
struct Spare {
  std::uint64_t number = 0;
  std::shared_ptr<File> file;
  std::uint64_t size_bytes = 0;
  Format format = Format::current;
};

struct MeasureFreeSpace {
  std::uint64_t free_bytes = 0;

  void run(Folder& folder) { free_bytes = folder.free_bytes(); }
};

/// Creates an empty index file and a data file of `data_bytes`, out of the spare if there is one.
struct CreateRegion {
  /// Each further attempt takes the next number, so afterwards this is the last one tried.
  std::uint64_t number = 0;
  std::uint64_t data_bytes = 0;
  Spare spare;

  Errno error = 0;
  std::shared_ptr<File> index_file{};
  std::shared_ptr<File> data_file{};
  /// Whether the spare could be neither used nor deleted.
  bool is_spare_left = false;

  void run(Folder& folder);
};

/// Cuts the unused end off a region's data file, or with `reopens` extends it for more records.
struct ResizeRegion {
  std::uint64_t number = 0;
  std::shared_ptr<File> data_file;
  std::uint64_t data_bytes = 0;
  bool reopens = false;

  Errno error = 0;

  void run(Folder& /*folder*/) { error = data_file->resize(data_bytes); }
};

struct DeleteRegion {
  std::uint64_t number = 0;
  std::shared_ptr<File> index_file;
  std::shared_ptr<File> data_file;
  /// Whether the data file stays, as the spare.
  bool keeps_data = false;
  Format format = Format::current;

  Errno error = 0;

  void run(Folder& folder);
};

/// Writes pages of one index file and reads them back.
struct WriteIndex {
  struct PageRange {
    std::uint32_t first_page = 0;
    std::uint32_t pages = 0;
  };

  std::uint64_t number = 0;
  std::shared_ptr<File> index_file;
  /// The size that the index file is first cut down to.
  std::optional<std::uint64_t> cut_to_bytes{};
  std::vector<PageRange> ranges{};
  /// The pages of all the ranges, end to end.
  Pages contents{};
  /// A buffer for the longest range.
  Pages read_back{};

  Errno error = 0;

  void run();
};

struct WriteIndexes {
  /// Each is of another region.
  std::vector<WriteIndex> writes{};

  [[nodiscard]] std::size_t steps() const { return writes.size(); }
  void run(Folder& /*folder*/, std::size_t step) { writes[step].run(); }
};

/// Syncs files, and with `syncs_folder` the folder. It also finds the files that another program
/// has deleted, since those are not durable however often they are synced.
struct SyncFiles {
  struct RegionFile {
    std::uint64_t number = 0;
    std::shared_ptr<File> file;

    Errno error = 0;
  };

  std::vector<RegionFile> to_sync{};
  std::vector<RegionFile> to_check{};
  bool syncs_folder = false;

  std::vector<std::uint64_t> deleted_regions{};
  Errno folder_error = 0;

  [[nodiscard]] std::size_t steps() const { return to_sync.size() + 1; }
  void run(Folder& folder, std::size_t step);
};

struct FileTask {
  using Work = std::variant<MeasureFreeSpace, CreateRegion, ResizeRegion, DeleteRegion,
                            WriteIndexes, SyncFiles, OpenFolder, WriteLabel>;

  /// Null for `OpenFolder`.
  std::shared_ptr<Folder> folder;
  Work work;

  /// A task has at least one step. Its steps may run at the same time, on different threads.
  [[nodiscard]] std::size_t steps() const;
  void run(std::size_t step);
  /// Runs every step in turn.
  void run();
};

}  // namespace kvactor::core::disk
