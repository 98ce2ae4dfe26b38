#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/model/item.hpp"
#include "core/model/part_descriptor.hpp"
#include "core/pool/geometry.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

// Reading from disk straight into GPU memory: the GDS and GDS_MT backends. `cuda` implements it.

namespace kvactor::core {

/// The settings of direct reads, for each GPU. Sizes are multiples of a page.
struct DirectSettings {
  std::uint32_t readers = 1;
  std::uint64_t staging_bytes = 64_MiB;
  std::uint64_t request_bytes = 16_MiB;
};

/// Where a part lies on disk, and the checksums that its bytes must have.
struct FilePart {
  /// A file descriptor, which stays open for as long as this is held.
  std::shared_ptr<const int> file{};
  /// A part can be read directly only if this offset is a multiple of a page.
  std::uint64_t offset = 0;
  /// It always has its checksums.
  PartDescriptor descriptor{};
  /// The `disk::Position` of the part's record.
  std::uint64_t record = 0;

  /// The room that the part takes in staging, since whole pages are read.
  [[nodiscard]] std::uint64_t staged_bytes() const {
    return round_up(descriptor.size_bytes, page_bytes);
  }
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

/// Reads parts from files into staging: a temporary buffer on one GPU, which all that GPU's readers
/// share. One actor owns the reader. Every call may block for any time, the destructor too.
class DirectReader {
 public:
  virtual ~DirectReader() = default;

  /// Reads the parts end to end from `staging_offset`, a multiple of a page, and verifies their
  /// checksums there. They must fit, and nobody else may be using that range.
  virtual Staged read(std::span<const FilePart> parts, std::uint64_t staging_offset) noexcept = 0;

  /// Releases the files of the last read, which otherwise stay registered for the next.
  virtual void rest() noexcept = 0;
};

}  // namespace kvactor::core
