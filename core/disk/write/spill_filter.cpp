#include "core/disk/write/spill_filter.hpp"

#include <algorithm>
#include <utility>

#include "core/model/limits.hpp"

namespace kvactor::core::disk {
namespace {

/// After this many requests of which the policy wanted every part, little is left undecided, so
/// that the disk works during a long save.
constexpr unsigned remembered_requests = 256;
constexpr std::uint64_t few_undecided_bytes = 4_MiB;
/// The declined list is purged when it has twice as many parts as the pool, plus this.
constexpr std::size_t slack_declined = 1024;

}  // namespace

SpillFilter::SpillFilter(Pool& pool, const Disks& disks, DiskPolicy& policy, Spiller& spiller,
                         Counters& counters)
    : inventory_(pool.inventory()),
      disks_(disks),
      policy_(policy),
      spiller_(spiller),
      counters_(counters),
      max_undecided_bytes_(pool.budget().own_chain_bytes()),
      max_undecided_parts_(
          std::min<std::uint64_t>(batch_items, pool.max_blocks().value_or(UINT64_MAX) / 2)) {}

void SpillFilter::forget(EntryId id) {
  spiller_.forget(id);
  if (id < standings_.size()) standings_[id] = Standing{};
}

void SpillFilter::on_stored(EntryId id) {
  forget(id);
  put_off(id);
}

void SpillFilter::on_loaded(std::span<const EntryId> entries) {
  if (entries.empty()) return;
  items_.clear();
  for (const EntryId id : entries) items_.push_back({inventory_[id].key, inventory_[id].part});
  on_read(inventory_[entries.front()].cache, items_);
  on_claimed(entries);
}

void SpillFilter::on_read(CacheId cache, std::span<const Item> items) {
  sizes_.clear();
  for (const Item& item : items) sizes_.push_back(size_on_disk(cache, item));
  update_room();
  policy_.record_load(cache, items, sizes_);
}

void SpillFilter::on_claimed(std::span<const EntryId> entries) {
  if (declined_.empty()) return;
  for (const EntryId id : entries) {
    if (is_declined(id)) put_off(id);
  }
}

void SpillFilter::on_request(const Request& request) {
  const auto& [cache, chain, entries, known_blocks, reuse] = request;
  if (chain.empty()) return;
  sizes_.clear();
  for (std::size_t i = 0; i < chain.size(); ++i) {
    const bool is_here = entries[i] != no_entry || disks_.find(cache, chain[i].key, chain[i].part);
    sizes_.push_back(is_here ? size_on_disk(cache, chain[i]) : 0);
  }
  update_room();
  std::size_t wanted = policy_.record_request(cache, chain, sizes_, reuse);
  const bool is_full = are_disks_full();
  if (!is_full) wanted = chain.size();

  // A request that adds nothing has only read, and must not wear a full disk. Any other needs the
  // blocks before its own, so it writes those again that the disk has dropped.
  const bool restores = !is_full || known_blocks <= chain.back().block ||
                        std::ranges::any_of(entries.first(wanted), [this](EntryId id) {
                          return state_of(id) != State::none || spiller_.is_unwritten(id);
                        });
  declining_requests_ -= std::min(declining_requests_, 1U);
  for (std::size_t i = 0; i < chain.size(); ++i) {
    const EntryId id = entries[i];
    if (id == no_entry) continue;
    if (i >= wanted) {
      declining_requests_ = remembered_requests;
      if (is_undecided(id)) settle(id, false);
    } else if (state_of(id) != State::none) {
      settle(id, true);
    } else if (restores && !spiller_.is_queued(id) &&
               !disks_.find(cache, chain[i].key, chain[i].part)) {
      queue(id);
    }
  }
  queue_undecided(0);
}

std::optional<Time> SpillFilter::expire(Time now) {
  if (due_ && *due_ <= now) {
    due_.reset();
    queue_undecided(due_ticket_);
  }
  if (undecided_.empty()) return std::nullopt;
  if (!due_) {
    due_ = now + max_wait / 2;
    due_ticket_ = last_ticket_;
  }
  return due_;
}

void SpillFilter::queue_all() {
  flushed_ticket_ = last_ticket_;
  advance();
  queue_undecided();
}

void SpillFilter::advance() {
  for (std::size_t step = 0; step < batch_items && !declined_.empty(); ++step) {
    if (is_live(declined_.front())) {
      if (!is_queueing()) return;
      queue(declined_.front().entry);
    }
    declined_.pop_front();
  }
}

bool SpillFilter::is_live(const Listed& listed) const {
  return standings_[listed.entry].ticket == listed.ticket && inventory_.is_current(listed.entry);
}

bool SpillFilter::are_disks_full() const {
  return disks_.size() != 0 &&
         std::ranges::all_of(disks_, [](Disk* disk) { return disk->space().is_full(); });
}

std::uint32_t SpillFilter::size_on_disk(CacheId cache, const Item& item) const {
  const std::uint64_t size_bytes = inventory_.part_bytes(cache, item.part);
  return static_cast<std::uint32_t>(padded_bytes(size_bytes));
}

void SpillFilter::update_room() {
  DiskPolicy::Room room;
  for (Disk* disk : disks_) {
    room.size_bytes += disk->space().room_bytes();
    room.parts += disk->space().max_parts();
  }
  policy_.set_room(room, {inventory_.used_bytes(), inventory_.entries()});
}

/// Makes the part undecided, unless it is to be written whatever the policy says.
void SpillFilter::put_off(EntryId id) {
  const bool is_flushed = is_declined(id) && standings_[id].ticket <= flushed_ticket_;
  if (is_flushed || !are_disks_full()) return queue(id);
  if (id >= standings_.size()) standings_.resize(std::size_t{id} + 1);
  const auto size_bytes = static_cast<std::uint32_t>(inventory_.slots_bytes(id));
  undecided_.push_back({++last_ticket_, id, size_bytes});
  undecided_bytes_ += size_bytes;
  standings_[id] = Standing{last_ticket_, State::undecided, standings_[id].was_declined};
  queue_undecided(0);
}

/// Applies a verdict to the entry's block. Ranks may save a block's parts in separate requests, and
/// if one of those parts is written, all are.
void SpillFilter::settle(EntryId id, bool is_wanted) {
  const Inventory::Parts parts = inventory_.parts_of_block(id);
  is_wanted |=
      std::ranges::any_of(parts, [&](EntryId part) { return state_of(part) == State::none; });
  for (const EntryId part : parts) {
    if (is_wanted && state_of(part) != State::none) queue(part);
    if (is_undecided(part)) decline(part);
  }
}

void SpillFilter::queue(EntryId id) {
  if (id < standings_.size()) standings_[id] = Standing{};
  spiller_.enqueue(id);
}

void SpillFilter::decline(EntryId id) {
  if (declined_.size() > 2 * inventory_.entries() + slack_declined) {
    std::erase_if(declined_, [this](const Listed& listed) { return !is_live(listed); });
  }
  declined_.push_back({++last_ticket_, id});
  if (!standings_[id].was_declined) counters_.spills_declined.add(1);
  standings_[id] = Standing{last_ticket_, State::declined, true};
}

/// Queues the oldest undecided parts: those up to this ticket, and those that exceed the limits.
void SpillFilter::queue_undecided(Ticket last) {
  const std::uint64_t max_bytes = declining_requests_ != 0
                                      ? max_undecided_bytes_
                                      : std::min(max_undecided_bytes_, few_undecided_bytes);
  for (; !undecided_.empty(); undecided_.pop_front()) {
    const Listed& oldest = undecided_.front();
    if (is_live(oldest)) {
      const bool may_wait = undecided_bytes_ <= max_bytes && undecided() <= max_undecided_parts_;
      if (may_wait && oldest.ticket > last) return;
      settle(oldest.entry, true);
    }
    undecided_bytes_ -= oldest.size_bytes;
  }
}

}  // namespace kvactor::core::disk
