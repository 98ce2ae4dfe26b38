#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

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
  struct NewRead {
    Position position = nowhere;
    /// A filling entry to read into. The reader takes over its pin.
    EntryId entry = no_entry;
    Waiter waiter;
  };
  struct Hooks {
    /// Called for each waiter of a read that has ended.
    std::function<void(const Waiter&, Code)> ended;
    /// Called for each entry that has been read and stored.
    std::function<void(EntryId)> stored;
  };

  Reader(Pool& pool, Catalog& catalog, Io& io, Hooks hooks);

  /// Whether no more reads should start. Reads cannot be cancelled, so their share is limited.
  [[nodiscard]] bool is_saturated() const;
  [[nodiscard]] bool is_idle() const { return reads_.empty(); }

  /// The entry that the record is being read into, or `no_entry`.
  [[nodiscard]] EntryId entry_for(Position position) const;
  /// Adds a waiter to the read of this record, which must be in flight.
  void join(Position position, const Waiter& waiter) {
    reads_.at(position).waiters.push_back(waiter);
  }
  /// Records that are next to each other in a file are read by one I/O.
  void start(std::span<const NewRead> reads);
  void finished(PartIo& io);

 private:
  struct Read {
    EntryId entry = no_entry;
    absl::InlinedVector<Waiter, 1> waiters;
    Share::Reservation share;
  };

  /// The member's id is the record's position.
  PartIo::Member member_for(Position position, EntryId entry);
  void submit(std::shared_ptr<PartIo> io);
  void submit_alone(PartIo::Member member);
  Code store(PartIo::Member& member);
  void end_read(const PartIo::Member& member, Code code);

  Inventory& inventory_;
  Catalog& catalog_;
  Io& io_;
  Hooks hooks_;
  Share share_;
  absl::flat_hash_map<Position, Read> reads_;
  std::size_t ios_in_flight_ = 0;
};

}  // namespace kvactor::core::disk
