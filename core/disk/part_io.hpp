#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "core/disk/catalog.hpp"
#include "core/disk/device.hpp"
#include "core/pool/inventory.hpp"

namespace kvactor::core::disk {

/// Neighbours in a data file that are read or written by one transfer. Parts of a page and more
/// move straight to or from their slots, and shorter ones through a buffer.
class Batch {
 public:
  /// A part is never split, so one may be longer.
  static constexpr std::uint64_t max_bytes = 2_MiB;
  static constexpr std::size_t max_members = 512;

  struct Member {
    /// The entry must stay pinned until the transfer has ended.
    Member(const Inventory& inventory, EntryId id, std::uint64_t file_offset);

    EntryId entry;
    absl::InlinedVector<std::byte*, 1> extents;
    std::uint32_t extent_bytes;
    std::uint64_t size_bytes;
    std::uint64_t offset;
    /// What a read must find, or what a write has stored.
    Checksums checksums;
    /// Whether a read has found it.
    bool is_intact = false;
    /// The caller's own.
    std::uint64_t tag = 0;
  };

  explicit Batch(Access access) : access_(access) {}

  [[nodiscard]] bool accepts(std::uint64_t offset, std::uint64_t size_bytes) const;
  /// Where the last member ends, padding included. 0 if there is none.
  [[nodiscard]] std::uint64_t end() const;

  /// The transfer's `ended` checks or computes the checksums.
  static Transfer transfer(const std::shared_ptr<Batch>& batch, std::shared_ptr<File> file);

  std::vector<Member> members;

 private:
  [[nodiscard]] std::uint64_t start() const;
  Spans lay_out();
  void ended(Errno error);

  Access access_;
  Pages buffer_;
};

}  // namespace kvactor::core::disk
