#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/model/item.hpp"
#include "core/pool/geometry.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

// Reading from disk straight into GPU memory: the GDS and GDS_MT backends. `cuda` implements it.

namespace kvactor::core {

/// Each is for one GPU. Sizes are multiples of a page.
struct DirectSettings {
  std::uint32_t readers = 1;
  std::uint64_t staging_bytes = 64_MiB;
  std::uint64_t request_bytes = 16_MiB;
};

/// Where a part lies on disk, and what must be found there.
struct FilePart {
  static constexpr std::uint64_t piece_bytes = 64_KiB;

  /// The descriptor stays open for as long as this is held.
  std::shared_ptr<const int> descriptor;
  /// Only a part that starts a page can be read.
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
  /// The CRC32C of each piece. The last piece may be shorter.
  std::vector<std::uint32_t> checksums;
  WriteId write = 0;
  /// Its `disk::Position`.
  std::uint64_t record = 0;

  /// Whole pages are read.
  [[nodiscard]] std::uint64_t staged_bytes() const { return round_up(size_bytes, page_bytes); }
};

/// Whole blocks, and where each of their parts lies.
struct Located {
  std::vector<Item> items;
  std::vector<FilePart> parts;
};

/// A part, and the record that it was read from.
struct PartRead {
  Written part;
  std::uint64_t record = 0;
};

/// What a read has left in staging.
struct Staged {
  /// Not `ok` if nothing could be read or checked, and the next read is unlikely to do better.
  Code code = Code::ok;
  /// For each part its address on the GPU, or null if it was unreadable or failed its checksums.
  std::vector<std::byte*> parts{};
};

/// Reads into staging: memory of one GPU, which all that GPU's readers share. One actor uses it.
/// Every call may block for any time, the destructor too.
class DirectReader {
 public:
  virtual ~DirectReader() = default;

  /// Lays the parts end to end from `staging_offset`, a multiple of a page, and checks them there.
  /// They must fit, and nobody else may be using that range.
  virtual Staged read(std::span<const FilePart> parts, std::uint64_t staging_offset) noexcept = 0;

  /// Lets go of the files of the last read, which are kept ready for the next.
  virtual void rest() noexcept = 0;
};

}  // namespace kvactor::core
