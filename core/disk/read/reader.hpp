#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include "core/disk/catalog.hpp"
#include "core/disk/io/io.hpp"
#include "core/disk/io/part_io.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// Reads records into the pool, each once however many loads want it. A part can be found in the
/// pool only after its checksums have matched. A record that cannot be read is discarded.
///
/// A read can stop after some leading bytes of its part, and pause until more are wanted.
class Reader {
 public:
  static constexpr std::uint64_t whole_part = UINT64_MAX;

  /// The item of a fetch that waits for a read.
  struct Waiter {
    std::uint64_t fetch = 0;
    std::size_t item = 0;
  };
  struct Hooks {
    /// Called for each waiter of a read that has ended.
    std::function<void(const Waiter&, Code)> ended;
    /// Called for each waiter of a read that has verified so many leading bytes, but not all.
    std::function<void(const Waiter&, std::uint64_t)> advanced;
    /// Called for each entry that has been read and stored.
    std::function<void(EntryId)> stored;
  };

  /// `disks` is the number of those that share the pool's budget.
  Reader(Pool& pool, Catalog& catalog, Io& io, std::size_t disks, Hooks hooks);

  /// Whether no more reads should start. Reads cannot be cancelled, so their share is limited.
  [[nodiscard]] bool is_saturated() const;
  /// What its reads have yet to bring, the paused ones included.
  [[nodiscard]] std::uint64_t reading_bytes() const { return unverified_bytes_; }
  [[nodiscard]] bool is_idle() const { return slots_.reservations() == 0; }

  /// The entry that the record is being read into, or `no_entry`.
  [[nodiscard]] EntryId entry_for(Position position) const;
  /// Adds a read of the record into a pool entry that has slots but is not stored yet. The reader
  /// takes over one pin of that entry, until the read ends. Records that are added in a row and lie
  /// next to each other are read by one I/O. `submit` must follow.
  void add(Position position, EntryId entry, std::uint64_t wanted_bytes = whole_part);
  /// Has the record's read go on to so many bytes, if it is still there. Unless that is the whole
  /// part, it is whole pieces, and leaves at least one. `submit` must follow.
  void read_up_to(Position position, std::uint64_t wanted_bytes);
  [[nodiscard]] std::uint64_t verified_bytes(Position position) const {
    return reads_.at(position).verified_bytes;
  }
  /// Starts the I/O that `add` has been gathering, if there is one.
  void submit();
  /// Adds a waiter to the read of this record, which must have been added.
  void join(Position position, const Waiter& waiter) {
    reads_.at(position).waiters.push_back(waiter);
  }
  /// The fetch no longer waits for this record. A read ends in place of pausing without a waiter.
  void leave(Position position, std::uint64_t fetch);
  void finished(PartIo& io);
  /// The disk has left. Every waiter gets a miss now, and no read in flight will be stored.
  void give_up();

 private:
  struct Read {
    EntryId entry = no_entry;
    absl::InlinedVector<Waiter, 1> waiters;
    std::uint64_t verified_bytes = 0;
    std::uint64_t wanted_bytes = 0;
    /// Both are empty while it is paused.
    Share::Reservation slots{};
    Share::Reservation depth{};

    [[nodiscard]] bool is_paused() const { return slots.size_bytes() == 0; }
  };

  void gather(Position position, Read& read);
  /// `ok`, or why the record is no longer the one to read.
  [[nodiscard]] Code check_record(Position position, const Read& read) const;
  void take(PartIo::Member& member, Read& read);
  void fall_back(Position position, bool has_failed);
  Code store(EntryId id, PartDescriptor descriptor);
  void end_read(Position position, Code code);

  Inventory& inventory_;
  Catalog& catalog_;
  Io& io_;
  Hooks hooks_;
  /// These two count the slots that I/O is in flight for, and the bytes of that I/O.
  Share slots_;
  Share depth_;
  std::uint64_t unverified_bytes_ = 0;
  absl::flat_hash_map<Position, Read> reads_;
  /// The next I/O, or null. A member's id is its record's position.
  std::shared_ptr<PartIo> gathered_;
  std::size_t ios_in_flight_ = 0;
  bool has_given_up_ = false;
};

}  // namespace kvactor::core::disk
