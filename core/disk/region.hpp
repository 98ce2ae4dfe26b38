#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "core/disk/device.hpp"
#include "core/disk/format.hpp"
#include "core/disk/pages.hpp"

namespace kvactor::core::disk {

/// An index file, byte for byte as it should be. Any page can be written again from here, so the
/// file is never read back to be changed.
class Image {
 public:
  static constexpr std::uint32_t chunk_cells = 2048;

  [[nodiscard]] std::uint32_t size() const { return size_; }
  [[nodiscard]] const Cell& operator[](std::uint32_t index) const { return *address(index); }

  /// New cells hold nothing. Those that are cut off must hold nothing either.
  void resize(std::uint32_t cells);
  void set(std::uint32_t index, const Cell& cell);

  /// From this page to the end of its chunk.
  [[nodiscard]] std::span<std::byte> bytes_from(std::uint32_t page) const;

  /// Pages that may differ from the file's.
  std::set<std::uint32_t> dirty;

 private:
  [[nodiscard]] Cell* address(std::uint32_t index) const {
    return reinterpret_cast<Cell*>(chunks_[index / chunk_cells].bytes().data()) +
           index % chunk_cells;
  }

  std::vector<Pages> chunks_;
  std::uint32_t size_ = 0;
};

/// A data file and its index. Records are added to the newest region, and the oldest goes whole.
struct Region {
  enum class State : std::uint8_t {
    open,      ///< Takes more records. Its data file ends in a hole for them.
    full,      ///< Takes no more, and still has the hole.
    closed,    ///< Takes no more.
    retiring,  ///< Is being forgotten, and will be deleted.
  };

  std::uint64_t number = 0;
  State state = State::closed;
  std::shared_ptr<File> index_file;
  std::shared_ptr<File> data_file;
  Image cells;

  /// What the two files may take, which is what counts against `disk.size`.
  std::uint64_t index_bytes = 0;
  std::uint64_t data_bytes = 0;
  /// Where the next write of data starts.
  std::uint64_t data_end = 0;
  /// For records whose data is being written.
  std::uint32_t promised_cells = 0;
  std::uint32_t records = 0;
  /// Reads and writes of data in flight.
  std::uint32_t transfers = 0;

  /// How many leading cells have reached the index file, and how many are durable with their data.
  std::uint32_t written_cells = 0;
  std::uint32_t synced_cells = 0;
  bool needs_sync = true;
  /// Its last records could not be written. It takes no others, and its index file is cut short.
  bool is_rolled_back = false;
  /// A commit has failed on it, and no durable one has passed since.
  bool is_suspect = false;
  /// How many of those commits passed on another region.
  int strikes = 0;
  /// Its files are deleted, or fail although others work. So it is retired out of turn.
  bool is_condemned = false;
  /// Its files are deleted but still open, and it is retired only when `Rescuer` is done with it.
  bool awaits_rescue = false;

  [[nodiscard]] std::uint64_t size_bytes() const { return index_bytes + data_bytes; }
};

}  // namespace kvactor::core::disk
