#pragma once

#include <cstdint>
#include <memory>

#include "core/disk/index_image.hpp"
#include "core/disk/io/device.hpp"

namespace kvactor::core::disk {

/// A data file and its index. Records are added to the newest region, and a region is dropped
/// whole.
struct Region {
  enum class State : std::uint8_t {
    open,      ///< Takes more records. Its data file ends in a hole for them.
    full,      ///< Takes no more, and still has the hole.
    closed,    ///< Takes no more, and the hole has been cut off unless it is short.
    retiring,  ///< Its records are being discarded, and then its files are deleted.
  };

  std::uint64_t number = 0;
  /// The region with the lowest is dropped first. That is the oldest, unless it was passed over.
  std::uint64_t turn = 0;
  State state = State::closed;
  std::shared_ptr<File> index_file;
  std::shared_ptr<File> data_file;
  IndexImage cells;
  /// A region of an earlier format takes no records, and its own are erased in place.
  Format format = Format::current;
  /// When its data file was last written before this process. It dates the parts of format 1.
  WallTime modified_at{};

  /// What the two files may take, which is what counts against `disk.size`.
  std::uint64_t index_bytes = 0;
  std::uint64_t data_bytes = 0;
  /// Where the next write of data starts.
  std::uint64_t data_end = 0;
  /// The cells that the records will need whose data is being written.
  std::uint32_t reserved_cells = 0;
  /// Its parts and notes. Texts do not count, since they only describe those.
  std::uint32_t records = 0;
  /// The reads and writes of its data file. A region is not deleted while it has any.
  std::uint32_t ios_in_flight = 0;

  /// How many leading cells have reached the index file, and how many are durable with their data.
  std::uint32_t written_cells = 0;
  std::uint32_t synced_cells = 0;
  bool needs_sync = true;
  /// Its last records could not be written. It takes no others, and its index file is cut short.
  bool is_rolled_back = false;
  /// A commit has failed on it, and no durable commit has succeeded on it since.
  bool is_suspect = false;
  /// How many of those failed commits succeeded on another region.
  int isolated_failures = 0;
  /// Its files are deleted, or fail although others work, so it is retired whatever its age.
  bool must_retire = false;
  /// Its files are deleted but still open, so it is retired only after the `Evacuator` has read it.
  bool needs_evacuation = false;

  [[nodiscard]] std::uint64_t size_bytes() const { return index_bytes + data_bytes; }
};

}  // namespace kvactor::core::disk
