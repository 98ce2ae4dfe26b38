#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/disk/io/part_io.hpp"
#include "core/disk/write/placer.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// Writes the pool's parts to the disks, in the order in which they were queued.
///
/// The oldest queued parts are protected from eviction, up to the spill budget. If one of the
/// others is evicted, its spill is dropped, so a slow disk never takes more room from saves. Only a
/// part that is being written is pinned, since pins in every slab would shut other sizes out.
class Spiller {
 public:
  /// Spills are numbered from 1, in the order in which they are queued.
  using Sequence = std::uint64_t;

  struct Failure {
    /// The earliest spill that has failed.
    Sequence sequence = 0;
    Errno error = 0;
  };

  Spiller(Pool& pool, const Disks& disks, Counters& counters);

  /// Clears what is known under this id. Ids are reused, so this is called for each new entry.
  void forget(EntryId id);
  /// Does nothing if the entry is queued already.
  void enqueue(EntryId id);
  [[nodiscard]] bool is_queued(EntryId id) const;
  [[nodiscard]] bool is_protected(EntryId id) const {
    return is_unwritten(id) && sequences_[id] <= last_protected_;
  }
  /// Whether a spill of the entry is queued or has failed.
  [[nodiscard]] bool is_unwritten(EntryId id) const {
    return id < sequences_.size() && sequences_[id] != 0;
  }
  /// Records that the entry's copy on disk was lost to a fault, unless a new spill is queued.
  void mark_failed(EntryId id, Errno error);
  /// Queues again every entry whose spill has failed.
  void retry_failed();

  /// Starts the writes that it can.
  void advance();
  void finished(Disk& disk, PartIo& io);
  /// The disk has left, and the spills that it was writing go to the others. Their slots stay
  /// pinned until `finished_late`.
  void take_back(const Disk& disk);
  void finished_late(const Disk& disk, PartIo& io);
  /// Drops every spill that is not being written.
  void stop();

  [[nodiscard]] Sequence last_sequence() const { return last_sequence_; }
  /// Whether every spill up to this one has been written, has been dropped or has failed.
  [[nodiscard]] bool has_finished(Sequence sequence) const;
  [[nodiscard]] bool is_busy() const { return share_.reservations() != 0; }
  [[nodiscard]] bool has_unprotected() const { return !unprotected_.empty(); }
  [[nodiscard]] std::uint64_t backlog() const {
    return unprotected_.size() + share_.reservations();
  }
  std::optional<Failure> take_failure() { return std::exchange(failure_, std::nullopt); }

 private:
  /// The value in `sequences_` for an entry whose spill has failed.
  static constexpr Sequence failed = UINT64_MAX;

  struct Spill {
    Sequence sequence = 0;
    EntryId entry = no_entry;
  };
  struct ProtectedSpill : Spill {
    Share::Reservation share;
    int failures = 0;
  };
  /// One `PartIo` in flight. It has a member for each spill, with that spill's sequence as its id.
  struct Write {
    Disk* disk = nullptr;
    Region* region = nullptr;
    std::uint64_t size_bytes = 0;
    std::vector<ProtectedSpill> spills;
  };

  /// False once the entry has been evicted or removed.
  [[nodiscard]] bool is_live(const Spill& spill) const;
  void protect_queued();
  void fail(const Spill& spill, Errno error);
  bool start_next();
  void start_write(Disk& disk);
  void finish_spill(const Write& write, ProtectedSpill spill, PartIo::Member& member, Errno error);

  Inventory& inventory_;
  Counters& counters_;
  Placer placer_;
  /// Each protected spill has a reservation.
  Share share_;
  const std::uint64_t max_protected_;

  /// By entry id: the sequence of its spill, `failed` or 0.
  std::deque<Sequence> sequences_;
  Sequence last_sequence_ = 0;
  Sequence last_protected_ = 0;
  // A spill moves through these three in turn.
  std::deque<Spill> unprotected_;
  std::map<Sequence, ProtectedSpill> ready_;
  /// By the sequence of the write's first spill.
  std::map<Sequence, Write> writing_;
  /// By its disk and first spill: the size of each write that was taken back and has not
  /// ended. Together they count against the share.
  std::map<std::pair<const Disk*, Sequence>, std::uint64_t> late_writes_;
  std::uint64_t late_bytes_ = 0;
  std::vector<EntryId> failed_entries_;
  std::optional<Failure> failure_;
};

}  // namespace kvactor::core::disk
