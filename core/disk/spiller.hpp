#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "core/disk/part_io.hpp"
#include "core/disk/space.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// Writes the pool's parts to disk, in the order in which they were offered.
///
/// The first in line are shielded from eviction, up to a quarter of the pool. If eviction takes one
/// of the rest, its spill is dropped, so a slow disk never costs a save more room. Only a part that
/// is being written is pinned: pins in every slab would shut other size classes out.
class Spiller {
 public:
  /// In flight at once.
  static constexpr std::size_t max_writes = 8;

  /// Each offer has a higher one than all before it.
  using Ticket = std::uint64_t;

  struct Failure {
    /// The lowest one that has failed.
    Ticket ticket = 0;
    Errno error = 0;
  };

  /// What is shielded at most.
  struct Share {
    std::uint64_t size_bytes = 0;
    std::uint64_t parts = 0;
  };
  static Share share_of(const Geometry& pool, std::optional<std::uint64_t> max_blocks);

  Spiller(Store& store, Catalog& catalog, Space& space, Io& io);

  /// The entry has just been stored, so nothing known under its id is about it.
  void forget(EntryId id);
  /// Does nothing if it is in line already.
  void offer(EntryId id);
  [[nodiscard]] bool is_in_line(EntryId id) const;
  [[nodiscard]] bool shields(EntryId id) const {
    return is_owed(id) && tickets_[id] <= last_shielded_;
  }
  /// Whether a spill of it is in line, or has failed.
  [[nodiscard]] bool is_owed(EntryId id) const { return id < tickets_.size() && tickets_[id] != 0; }
  /// Gives up on the entry until it is offered again.
  void set_aside(EntryId id, Errno error);
  /// Offers again what has been set aside.
  void retry();

  /// Starts what it can. Loads go first: while any is reading, few writes are in flight.
  void advance(bool yields);
  /// Lets go of all that is not being written.
  void stop();

  [[nodiscard]] Ticket last_ticket() const { return last_ticket_; }
  /// Whether every offer up to this one has been written, dropped or set aside.
  [[nodiscard]] bool has_settled(Ticket ticket) const;
  [[nodiscard]] bool is_busy() const { return shielded_.parts != 0; }
  [[nodiscard]] bool has_unshielded() const { return !waiting_.empty(); }
  [[nodiscard]] std::uint64_t backlog() const { return waiting_.size() + shielded_.parts; }
  std::optional<Failure> take_failure() { return std::exchange(failure_, std::nullopt); }

 private:
  /// In `tickets_`, for an entry that has been set aside.
  static constexpr Ticket aside = UINT64_MAX;

  struct Spill {
    Ticket ticket = 0;
    EntryId entry = no_entry;
    /// Of its slots. The entry may be gone, and its id another's, by the time that this is needed.
    std::uint32_t size_bytes = 0;
  };
  struct Flight {
    Region* region = nullptr;
    /// With how often each has failed.
    std::vector<std::pair<Spill, int>> spills;
    std::shared_ptr<Batch> batch;
  };

  [[nodiscard]] bool is_live(const Spill& spill) const;
  void protect_queued();
  void unshield(const Spill& spill);
  void fail(const Spill& spill, Errno error);
  bool note_epochs();
  bool start_write();
  void write();
  void written(const Flight& flight, Errno error);

  Inventory& inventory_;
  Catalog& catalog_;
  Space& space_;
  Io& io_;
  const Share share_;

  /// By entry id: its place in line, `aside` or 0.
  std::deque<Ticket> tickets_;
  Ticket last_ticket_ = 0;
  std::deque<Spill> waiting_;
  Ticket last_shielded_ = 0;
  /// Shielded and not in flight, with how often each has failed.
  std::map<Ticket, std::pair<Spill, int>> ready_;
  /// The first ticket of each batch in flight.
  std::set<Ticket> flying_;
  std::vector<EntryId> set_aside_;
  Share shielded_;
  std::optional<Failure> failure_;
};

}  // namespace kvactor::core::disk
