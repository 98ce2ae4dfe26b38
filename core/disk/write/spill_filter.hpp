#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "core/disk/disks.hpp"
#include "core/disk/write/spiller.hpp"
#include "core/eviction/disk_policy.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// Tells the disk's policy what the pool sees, and passes the parts that are worth a write on to
/// the spiller. While a disk has room, that is every part, at once.
///
/// The policy can judge a part only when its request has ended. So when the disks are full, a new
/// part is first **undecided**. It is then either queued, or **declined**, and stays in the pool
/// alone. A use makes a declined part undecided again. An undecided part is queued without a
/// verdict if its request takes long, or if too many wait.
class SpillFilter {
 public:
  /// The longest that a part stays undecided.
  static constexpr Duration max_wait = std::chrono::seconds(1);

  SpillFilter(Pool& pool, const Disks& disks, DiskPolicy& policy, Spiller& spiller,
              Counters& counters);

  /// Clears what is known under this id. Ids are reused, so this is called for each new entry.
  void forget(EntryId id);
  /// See `Pool::LowerTier`.
  void on_stored(EntryId id);
  void on_loaded(std::span<const EntryId> entries);
  void on_claimed(std::span<const EntryId> entries);
  void on_request(const Request& request);
  /// A load has read these parts without the pool.
  void on_read(CacheId cache, std::span<const Item> items);

  [[nodiscard]] bool is_undecided(EntryId id) const { return state_of(id) == State::undecided; }
  [[nodiscard]] bool is_declined(EntryId id) const { return state_of(id) == State::declined; }
  /// At least the number of undecided parts, and 0 if there is none.
  [[nodiscard]] std::size_t undecided() const { return undecided_.size(); }

  /// Queues the undecided parts that have waited for long. Returns when to call it again.
  std::optional<Time> expire(Time now);
  void queue_undecided() { queue_undecided(last_ticket_); }
  /// For a flush: queues every part that is undecided or declined now, some in each `advance`.
  void queue_all();
  void advance();
  /// Whether `advance` has more of those to queue.
  [[nodiscard]] bool is_queueing() const {
    return !declined_.empty() && declined_.front().ticket <= flushed_ticket_;
  }

 private:
  enum class State : std::uint8_t { none, undecided, declined };
  /// Each change of state has a number, by which the lists tell their outdated elements.
  using Ticket = std::uint64_t;

  struct Standing {
    Ticket ticket : 61 = 0;
    State state : 2 = State::none;
    bool was_declined : 1 = false;
  };
  struct Listed {
    Ticket ticket = 0;
    EntryId entry = no_entry;
    std::uint32_t size_bytes = 0;
  };

  [[nodiscard]] State state_of(EntryId id) const {
    return id < standings_.size() ? standings_[id].state : State::none;
  }
  [[nodiscard]] bool is_live(const Listed& listed) const;
  [[nodiscard]] bool are_disks_full() const;
  [[nodiscard]] std::uint32_t size_on_disk(CacheId cache, const Item& item) const;
  void update_room();
  void put_off(EntryId id);
  void settle(EntryId id, bool is_wanted);
  void queue(EntryId id);
  void decline(EntryId id);
  void queue_undecided(Ticket last);

  Inventory& inventory_;
  const Disks& disks_;
  DiskPolicy& policy_;
  Spiller& spiller_;
  Counters& counters_;
  const std::uint64_t max_undecided_bytes_;
  const std::uint64_t max_undecided_parts_;

  /// By entry id. It stays empty until the disks are full.
  std::deque<Standing> standings_;
  Ticket last_ticket_ = 0;
  /// Both in the order of their tickets.
  std::deque<Listed> undecided_;
  std::deque<Listed> declined_;
  std::uint64_t undecided_bytes_ = 0;
  /// A flush waits for the declined parts up to this ticket.
  Ticket flushed_ticket_ = 0;
  /// The undecided parts up to `due_ticket_` are queued at `due_`.
  std::optional<Time> due_;
  Ticket due_ticket_ = 0;
  /// For how many more requests the policy is expected to decline parts.
  unsigned declining_requests_ = 0;
  /// For the items of one call.
  std::vector<Item> items_;
  std::vector<std::uint32_t> sizes_;
};

}  // namespace kvactor::core::disk
