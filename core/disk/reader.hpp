#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include "core/disk/catalog.hpp"
#include "core/disk/io.hpp"
#include "core/disk/part_io.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// Reads records into the pool, each once however many loads want it. A part can be found in the
/// pool only after its checksums have matched. A record that cannot be read is discarded.
class Reader {
 public:
  /// The item of a fetch that waits for a read.
  struct Waiter {
    std::uint64_t fetch = 0;
    std::size_t item = 0;
  };
  struct Hooks {
    /// Called for each waiter of a read that has ended.
    std::function<void(const Waiter&, Code)> ended;
    /// Called for each entry that has been read and stored.
    std::function<void(EntryId)> stored;
  };

  /// `share_bytes` limits the slots of its reads in flight.
  Reader(Pool& pool, Catalog& catalog, Io& io, std::uint64_t share_bytes, Hooks hooks);

  /// Whether no more reads should start. Reads cannot be cancelled, so their share is limited.
  [[nodiscard]] bool is_saturated() const;
  [[nodiscard]] std::uint64_t reading_bytes() const { return share_.used_bytes(); }
  [[nodiscard]] bool is_idle() const { return reads_.empty(); }

  /// The entry that the record is being read into, or `no_entry`.
  [[nodiscard]] EntryId entry_for(Position position) const;
  /// Adds a read of the record into a pool entry that has slots but is not stored yet. The reader
  /// takes over one pin of that entry, until the read ends. Records that are added in a row and lie
  /// next to each other are read by one I/O. `submit` must follow.
  void add(Position position, EntryId entry);
  /// Starts the I/O that `add` has been gathering, if there is one.
  void submit();
  /// Adds a waiter to the read of this record, which must have been added.
  void join(Position position, const Waiter& waiter) {
    reads_.at(position).waiters.push_back(waiter);
  }
  void finished(PartIo& io);
  /// The disk has left. Every waiter gets a miss now, and no read in flight will be stored.
  void give_up();

 private:
  struct Read {
    EntryId entry = no_entry;
    absl::InlinedVector<Waiter, 1> waiters;
    Share::Reservation share;
  };

  void gather(Position position, EntryId entry);
  Code store(PartIo::Member& member);
  void end_read(const PartIo::Member& member, Code code);

  Inventory& inventory_;
  Catalog& catalog_;
  Io& io_;
  Hooks hooks_;
  Share share_;
  absl::flat_hash_map<Position, Read> reads_;
  /// The next I/O, or null. A member's id is its record's position.
  std::shared_ptr<PartIo> gathered_;
  std::size_t ios_in_flight_ = 0;
  bool has_given_up_ = false;
};

}  // namespace kvactor::core::disk
