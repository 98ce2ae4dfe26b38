#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "core/disk/io/device.hpp"
#include "core/disk/io/pages.hpp"
#include "core/model/part_descriptor.hpp"
#include "core/pool/inventory.hpp"

namespace kvactor::core::disk {

/// One read or write of parts that lie next to each other in a data file. Parts of a page or more
/// move straight to or from their slots, and shorter ones go through a buffer.
///
/// The tier adds the members and calls `prepare`. The queue's thread then carries out `request` and
/// calls `finish`, so the checksums cost the tier's thread nothing. Those of a write may be
/// computed on a further thread meanwhile, since only its records need them.
class PartIo {
 public:
  /// A part is never split, so an I/O of one part may be longer.
  static constexpr std::uint64_t max_bytes = 2_MiB;
  static constexpr std::size_t max_members = 512;

  struct Member {
    /// The entry must stay pinned until the I/O has finished.
    Member(std::uint64_t member_id, const Inventory& inventory, EntryId pinned,
           PartDescriptor described, std::uint64_t file_offset);
    /// A part that is not in the pool, but in these whole pages of `own_memory`.
    Member(std::uint64_t member_id, std::span<std::byte> memory, PartDescriptor described,
           std::uint64_t file_offset);

    /// Makes it stand for only these bytes of its part: whole pieces, and more than a page.
    void narrow(std::uint64_t from, std::uint64_t to);

    /// How the submitter recognises the part afterwards.
    std::uint64_t id;
    EntryId entry;
    /// A read verifies its checksums. A write computes them if there are none yet.
    PartDescriptor descriptor;
    std::uint64_t offset;
    absl::InlinedVector<std::byte*, 1> extents;
    std::uint32_t extent_bytes;
    /// The leading bytes of the extents that are not the member's.
    std::uint64_t skipped_bytes = 0;
    /// After a read: whether the part has arrived and matches its checksums.
    bool is_intact = false;
  };

  explicit PartIo(Access access) : request_{access} {}

  /// Whether this member could follow the last one.
  [[nodiscard]] bool accepts(const Member& next) const;
  /// Where the last member ends in the file, padding included. 0 if there is none.
  [[nodiscard]] std::uint64_t end() const;

  /// Builds the request from the members.
  void prepare(std::shared_ptr<File> file);
  [[nodiscard]] const IoRequest& request() const { return request_; }
  /// For a write: computes the checksums that are missing. It may run during the request.
  void compute_checksums();
  /// How many bytes `finish` would have to checksum. It may be asked during `compute_checksums`,
  /// and if it says 0, `finish` may follow at once.
  [[nodiscard]] std::uint64_t unchecked_bytes() const { return unchecked_bytes_; }
  /// Takes the request's result, and verifies or computes the checksums.
  void finish(Errno error);
  [[nodiscard]] Errno error() const { return error_; }

  std::vector<Member> members;
  /// Set if the members are not in the pool. It keeps their memory for as long as the I/O exists.
  std::shared_ptr<void> own_memory;

 private:
  [[nodiscard]] std::uint64_t start() const;
  [[nodiscard]] bool is_buffered() const;
  [[nodiscard]] std::byte* buffer_of(const Member& member) const;

  IoRequest request_;
  Pages buffer_;
  std::atomic<std::uint64_t> unchecked_bytes_ = 0;
  Errno error_ = 0;
};

}  // namespace kvactor::core::disk
