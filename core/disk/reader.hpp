#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include "core/disk/part_io.hpp"
#include "core/disk/io.hpp"

namespace kvactor::core::disk {

/// Reads records into the pool, each once however many want it. A part can be found there only
/// after its checksums have matched. A record that cannot be read is discarded.
class Reader {
 public:
  /// In flight at once, in a pool that is eight times as large.
  static constexpr std::uint64_t max_reading_bytes = 32_MiB;

  /// One item of one fetch.
  struct Waiter {
    std::uint64_t fetch = 0;
    std::size_t item = 0;
  };
  struct Order {
    Position position = nowhere;
    /// Filling. The reader takes over its pin.
    EntryId entry = no_entry;
    Waiter waiter;
  };
  struct Hooks {
    std::function<void(const Waiter&, Code)> ended;
    std::function<void(EntryId)> stored;
  };

  Reader(Inventory& inventory, Catalog& catalog, Io& io, Hooks hooks);

  /// Reads cannot be taken back, so those in flight have a share of the pool that ends here.
  [[nodiscard]] bool is_saturated() const;
  [[nodiscard]] bool is_idle() const { return reads_.empty(); }

  /// The entry that the record is being read into, or `no_entry`.
  [[nodiscard]] EntryId entry_for(Position position) const;
  /// Requires that it is being read.
  void join(Position position, const Waiter& waiter) {
    reads_.at(position).waiters.push_back(waiter);
  }
  void start(std::span<const Order> orders);

 private:
  struct Read {
    EntryId entry = no_entry;
    absl::InlinedVector<Waiter, 1> waiters;
  };

  Batch::Member member_for(Position position, EntryId entry);
  void submit(std::shared_ptr<Batch> batch);
  void arrived(Region& region, Batch& batch, Errno error);
  void conclude(const Batch::Member& member, Code code);
  Code store(Position position, EntryId id);

  Inventory& inventory_;
  Catalog& catalog_;
  Io& io_;
  Hooks hooks_;
  const std::uint64_t share_bytes_;
  absl::flat_hash_map<Position, Read> reads_;
  std::size_t transfers_ = 0;
  std::uint64_t reading_bytes_ = 0;
};

}  // namespace kvactor::core::disk
