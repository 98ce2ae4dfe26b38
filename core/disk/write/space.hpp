#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "core/disk/catalog.hpp"
#include "core/disk/io/file_tasks.hpp"
#include "core/disk/io/io.hpp"

namespace kvactor::core::disk {

/// What files may take of `disk.size`, which is at least 1 MiB. The rest is for the file system's
/// own bookkeeping.
std::uint64_t capacity_of(std::uint64_t size_bytes);
/// Whether a disk of this capacity can hold such a part at all.
bool can_hold(std::uint64_t capacity_bytes, std::uint64_t part_bytes);

/// Keeps a region open for writing, and the files within their capacity: it closes the full region,
/// retires the one whose turn it is, and opens the next. Nothing is written before its room has
/// been freed.
class Space {
 public:
  struct Need {
    /// Whole pages.
    std::uint64_t data_bytes = 0;
    std::uint32_t cells = 0;

    friend Need operator+(Need a, Need b) {
      return {a.data_bytes + b.data_bytes, a.cells + b.cells};
    }
    friend Need operator-(Need a, Need b) {
      return {a.data_bytes - b.data_bytes, a.cells - b.cells};
    }
  };
  enum class Verdict : std::uint8_t {
    granted,
    wait,       ///< Room is being made.
    too_large,  ///< This need cannot be met, but a smaller one may be.
    failed,     ///< No need can be met. See `error`.
  };

  Space(Catalog& catalog, Io& io, std::uint64_t capacity_bytes);

  /// Says whether the open region has room, and if not, starts the next task that makes some.
  Verdict find_room(const Need& need);
  [[nodiscard]] bool has_room(const Need& need) const;
  /// What the files may take: the capacity, or less if the file system is too full for that.
  [[nodiscard]] std::uint64_t room_bytes() const { return limit_bytes_; }
  [[nodiscard]] Errno error() const { return error_; }
  /// Requires room. The data goes where the region's `data_end` was before.
  Region& reserve(const Need& need);
  /// The region will take no more records, because a write to it has failed with this error.
  void stop_filling(Region& region, Errno error);

  /// Goes on retiring a region. Returns whether there is more to do at once.
  bool advance();
  void finished(const MeasureFreeSpace& done);
  void finished(const CreateRegion& done);
  void finished(const ResizeRegion& done);
  void finished(const DeleteRegion& done);
  /// While a region is being retired, its files disagree with the catalog, so no commit may start.
  [[nodiscard]] bool is_retiring() const;

  /// Whether the open region was made by dropping records, and the next will be too.
  [[nodiscard]] bool is_full() const;
  /// The most records that the regions can hold.
  [[nodiscard]] std::uint64_t max_parts() const;

  // The next few are for the `Rewriter`.

  /// Null if no region takes records now.
  [[nodiscard]] Region* open_region() const;
  /// The region whose records will be dropped when the open one is full, or null.
  [[nodiscard]] Region* next_victim() const;
  /// Makes the region the last to be dropped.
  void pass_over(Region& region) { region.turn = next_turn_++; }
  /// One region's share of the room. Requires an open region.
  [[nodiscard]] std::uint64_t turn_bytes() const;
  /// Keeps this much of the open region from spills. While that is set, even to 0, a spill that has
  /// no room waits, and the region stays open.
  void set_aside(std::optional<Need> need) { set_aside_ = need; }
  [[nodiscard]] bool has_room_with_set_aside(const Need& need) const;
  /// Whether a spill has had to wait for that since the last call.
  bool take_demand() { return std::exchange(has_demand_, false); }

  /// What the files take, without the hole at the end of the open one.
  [[nodiscard]] std::uint64_t stored_bytes() const;
  /// Cuts that hole off, for a shutdown. Requires that nothing is in flight or being retired.
  /// Returns whether it was gone already.
  bool close_last_region();

 private:
  [[nodiscard]] std::uint64_t used_bytes() const;
  [[nodiscard]] Region* newest() const;
  [[nodiscard]] bool fits(const Region& region, const Need& need) const;
  /// `total_bytes` is what `used_bytes` would become if no room were made.
  [[nodiscard]] Region* choose_victim(std::uint64_t total_bytes) const;
  [[nodiscard]] Region* victim_with_records() const;
  [[nodiscard]] bool must_respect_set_aside(const Need& need) const;
  Verdict make_room(std::uint64_t total_bytes);
  Verdict open_next(const Need& need);
  void close(Region& region);
  bool make_spare();
  void prepare_next();
  void fail(const char* action, Errno error);

  Catalog& catalog_;
  Io& io_;
  const std::uint64_t capacity_bytes_;
  /// Less than the capacity if the file system is too full for that.
  std::uint64_t limit_bytes_;
  bool is_measured_ = false;
  bool is_disk_full_ = false;
  /// The newest region of an earlier process is filled up, so that restarts do not add files.
  bool may_reopen_ = true;
  std::uint64_t next_number_ = 1;
  std::uint64_t next_turn_ = 0;
  /// Whether the last region that was retired for its room had records.
  bool drops_records_ = false;
  std::optional<Need> set_aside_;
  bool has_demand_ = false;
  Region* retiring_ = nullptr;
  std::uint32_t retired_cells_ = 0;
  bool wants_spare_ = false;
  Spare spare_;
  Errno error_ = 0;
  bool has_failed_ = false;
  bool is_closing_ = false;
};

}  // namespace kvactor::core::disk
