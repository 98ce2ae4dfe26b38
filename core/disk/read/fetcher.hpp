#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "core/disk/disks.hpp"
#include "core/disk/read/layered_read.hpp"
#include "core/disk/read/read_plan.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// Brings the blocks of loads from the disks into the pool, a window ahead of their copies.
///
/// A fetch pins the blocks that it is reading and those that its load has not collected yet. It
/// delivers the blocks that have arrived without waiting for room for the rest, so a load can be
/// larger than the pool. Under overload, `plan_reads` says which fetches read, and which fail with
/// `overloaded`.
class Fetcher {
 public:
  /// The next blocks of a fetch.
  struct Delivery {
    /// One for each item. There are none if the grant has only some layers of the blocks that are
    /// still to come.
    std::vector<Code> codes;
    /// The blocks that are `ok`.
    Grant grant;
  };
  using Deliver = std::function<void(Delivery)>;

  Fetcher(Pool& pool, const Disks& disks);

  /// Starts a fetch of the blocks whose parts are all on the disk or in the pool, if there are any,
  /// and returns their items. Without `may_wait`, those that find no room fail with `overloaded`.
  /// With `part_layers`, a fetch that has the disks to itself may be a `LayeredRead`.
  std::vector<Item> begin(LeaseId id, CacheId cache, std::span<const Item> items, bool may_wait,
                          Time deadline, std::span<const std::uint32_t> part_layers = {});
  /// Asks for the next delivery, of at least one block, under this lease. A fetch ends with its
  /// last delivery.
  void collect(LeaseId fetch, LeaseId lease, Deliver deliver);
  /// Ends the fetch that has this id, or whose next delivery was to be under this lease. Its reads
  /// in flight still bring their parts into the pool.
  void abandon(LeaseId id);

  /// Starts the reads that there is room for. Returns whether there is more to do at once.
  bool advance(Time now);
  /// Takes the result of a read that a fetch has joined. That fetch may have ended since.
  void read_ended(const Reader::Waiter& waiter, Code code);
  void read_advanced(const Reader::Waiter& waiter, std::uint64_t verified_bytes);
  /// Makes the deliveries that are ready. Returns whether that has freed room.
  bool deliver();

  [[nodiscard]] std::size_t fetches() const { return fetches_.size(); }
  [[nodiscard]] bool has_pins() const { return share_.used_bytes() != 0; }

 private:
  struct StartedItem {
    /// Pinned, unless it is `no_entry`.
    EntryId entry = no_entry;
    /// Empty while the item is being read.
    std::optional<Code> code;
  };
  /// A disk's index, and a position there.
  using Record = std::pair<std::size_t, Position>;
  /// What a fetch had yet to read when it first met others. A record counts for only one fetch.
  struct Unread {
    std::size_t items = 0;
    std::vector<std::uint64_t> bytes_by_disk;
    std::vector<Record> records{};
  };
  struct Fetch {
    LeaseId id = 0;
    CacheId cache = 0;
    std::uint64_t epoch = 0;
    bool may_wait = true;
    std::vector<Item> items;
    /// The slots of the items that are started and not delivered.
    Share::Reservation pinned;
    Time deadline;
    std::optional<Unread> unread{};
    /// It takes no turns, and reads only when those that do have left a disk room.
    bool gives_way = false;
    /// One for each of the leading items.
    std::vector<StartedItem> started{};
    std::size_t delivered = 0;
    /// The index of the disk that was too busy for its next block, if one was.
    std::optional<std::size_t> awaited_disk{};
    /// These two are set while the load waits for a delivery.
    LeaseId lease = 0;
    Deliver deliver{};
    std::optional<LayeredRead> layered{};
  };
  enum class Progress : std::uint8_t { made, blocked, try_again };
  struct NextBlocks;

  Progress take_turn(Fetch& fetch);
  Progress start_next_blocks(Fetch& fetch);
  NextBlocks find_next_blocks(Fetch& fetch);
  void plan(Time now);
  void measure(Fetch& fetch);
  void forget_unread(Fetch& fetch);
  ReadDemand demand_of(const Fetch& fetch, Time now) const;
  static void fail_rest(Fetch& fetch, Code code);
  /// Returns false if nothing is ready.
  bool deliver(Fetch& fetch);
  bool deliver_layers(Fetch& fetch);

  Pool& pool_;
  Inventory& inventory_;
  const Disks& disks_;
  Share share_;
  const std::uint64_t window_bytes_;
  std::map<LeaseId, Fetch> fetches_;
  /// Fetches take turns, so that a long one does not hold up a short one.
  LeaseId last_served_ = 0;
  /// The fetches that give way, by their deadlines. Some may have ended.
  std::vector<LeaseId> giving_way_;
  absl::flat_hash_set<Record> counted_;
  Time next_plan_{};
};

}  // namespace kvactor::core::disk
