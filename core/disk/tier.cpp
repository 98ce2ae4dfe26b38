#include "core/disk/tier.hpp"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/devices/system_error.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::core::disk {
namespace {

/// While spills keep coming, their cells are written this often. A killed process loses the rest.
constexpr std::uint64_t bytes_per_commit = 64_MiB;

}  // namespace

Tier::Tier(Store& store, Setup setup, Io::Post post)
    : store_(store),
      inventory_(store.inventory()),
      catalog_(std::move(setup.catalog)),
      io_(std::move(setup.devices), std::move(post)),
      space_(*catalog_, io_, setup.capacity_bytes),
      committer_(*catalog_, space_, io_),
      spiller_(store, *catalog_, space_, io_),
      fetcher_(store, *catalog_, io_, [this](EntryId id) { spiller_.forget(id); }),
      rescuer_(store, *catalog_, fetcher_.reader()),
      max_flushes_(setup.max_flushes) {
  store_.set_backing(this);
  io_.counters().disk_used_bytes.set(space_.stored_bytes());
}

void Tier::add_cache(CacheId cache, const Key& identity, std::size_t parts) {
  catalog_->add_cache(cache, identity, parts);
  if (cache == dropped_parts_.size()) dropped_parts_.emplace_back();
  dropped_parts_[cache] = 0;
  take_losses();
}

Position Tier::position_of(EntryId id) {
  const Inventory::Entry& entry = inventory_[id];
  return catalog_->find(entry.cache, entry.key, entry.part);
}

void Tier::stored(EntryId id) {
  spiller_.forget(id);
  spiller_.offer(id);
  io_.counters().spills_waiting.set(spiller_.backlog());
}

/// The disk drops its oldest records first. Writing again what is in use keeps that on it.
void Tier::used(std::span<const EntryId> entries) {
  for (const EntryId id : entries) {
    if (id == no_entry || spiller_.is_in_line(id)) continue;
    const Position position = position_of(id);
    if (position == nowhere || space_.is_old(position)) spiller_.offer(id);
  }
}

bool Tier::evicting(EntryId id) {
  if (holds(id)) return true;
  if (spiller_.is_owed(id)) count_dropped(inventory_[id].cache);
  return false;
}

void Tier::count_dropped(CacheId cache) {
  io_.counters().spills_dropped.add(1);
  ++dropped_parts_[cache];
}

bool Tier::is_busy() const {
  return spiller_.is_busy() || fetcher_.has_pins();
}

std::vector<Item> Tier::within_reach(CacheId cache, std::span<const Item> items,
                                     std::span<const Item> granted) {
  std::vector<Item> found;
  for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
    end = block_end(items, first);
    const auto block = items.subspan(first, end - first);
    if (!granted.empty() && granted.front().block == block.front().block) {
      granted = granted.subspan(block.size());
    } else if (std::ranges::all_of(block, [&](const Item& item) {
                 return catalog_->find(cache, item.key, item.part) != nowhere ||
                        inventory_.find(cache, item.key, item.part) != no_entry;
               })) {
      found.insert(found.end(), block.begin(), block.end());
    }
  }
  return found;
}

void Tier::flush(Flush flush) {
  Spiller::Ticket ticket = 0;
  if (flush.with_spills) {
    const auto is_flush = [](const Wait& wait) { return wait.flush.with_spills; };
    if (std::cmp_greater_equal(std::ranges::count_if(waits_, is_flush), max_flushes_)) {
      flush.then(
          refuse(
              Code::overloaded,
              "{} flushes are already waiting for the disk (a quarter of limits.queued_operations)",
              max_flushes_),
          0);
      return;
    }
    catalog_->renew_notes();
    spiller_.retry();
    ticket = spiller_.last_ticket();
  }
  waits_.push_back({std::move(flush), ticket});
}

void Tier::abandon(LeaseId id) {
  fetcher_.abandon(id);
  std::erase_if(waits_, [id](const Wait& wait) { return wait.flush.id == id; });
}

void Tier::stop_spilling() {
  is_spilling_ = false;
}

bool Tier::advance() {
  catalog_->sweep();
  bool has_more = fetcher_.advance();
  if (!std::exchange(has_just_committed_, false)) commit();
  const std::uint64_t backlog = spiller_.backlog();
  if (is_spilling_) {
    spiller_.advance(fetcher_.is_reading());
  } else {
    spiller_.stop();
  }
  // Spills that are given up free room that a load or a save may be waiting for.
  has_more |= spiller_.backlog() < backlog;
  has_more |= rescuer_.advance(is_spilling_);
  has_more |= space_.advance();
  take_losses();
  commit();
  // The end of a long chain may be past `memory.max_blocks`, until it is written.
  if (!spiller_.has_unshielded()) store_.trim();

  io_.counters().spills_waiting.set(spiller_.backlog());
  io_.counters().disk_used_bytes.set(space_.stored_bytes());
  return has_more || catalog_->needs_sweep();
}

void Tier::take_losses(Errno commit_error) {
  if (commit_error == 0) commit_error = committer_.error();
  for (const Catalog::Loss& loss : catalog_->take_losses()) {
    const auto part = static_cast<std::uint32_t>(loss.part.part);
    const EntryId id = inventory_.find(loss.cache, loss.part.key, part);
    if (id == no_entry) {
      store_.report_lost(loss.cache, loss.part);
      if (loss.cause == Catalog::Cause::failed_write) count_dropped(loss.cache);
    } else if (loss.cause != Catalog::Cause::age) {
      spiller_.set_aside(id, commit_error != 0 ? commit_error : EIO);
    }
  }
  if (const auto failure = spiller_.take_failure()) {
    for (Wait& wait : waits_) {
      if (wait.flush.with_spills && wait.ticket >= failure->ticket) wait.error = failure->error;
    }
  }
}

void Tier::commit() {
  take_losses();
  if (catalog_->needs_sweep() || space_.is_retiring()) return;
  const bool is_noted = !catalog_->has_unnoted_epoch() || !is_spilling_;
  if (is_noted && committer_.are_erasures_durable()) {
    std::erase_if(waits_, [this](const Wait& wait) {
      if (!wait.flush.with_spills) answer(wait, 0);
      return !wait.flush.with_spills;
    });
  }
  if (io_.has_task()) return;

  bool is_durable = false;
  for (Wait& wait : waits_) {
    wait.is_in_commit = is_noted && spiller_.has_settled(wait.ticket);
    is_durable |= wait.is_in_commit;
  }
  const bool is_due =
      committer_.has_news() && (!spiller_.is_busy() || committer_.news_bytes() >= bytes_per_commit);
  if (is_durable || is_due) committer_.start(is_durable, [this](Errno error) { committed(error); });
}

void Tier::committed(Errno error) {
  has_just_committed_ = true;
  take_losses(error);
  std::erase_if(waits_, [&](Wait& wait) {
    if (wait.flush.with_spills && error != 0) wait.error = error;
    if (wait.is_in_commit) answer(wait, error);
    return wait.is_in_commit;
  });
}

void Tier::answer(const Wait& wait, Errno error) {
  if (error == 0) error = wait.error;
  Status status;
  if (error != 0) {
    const Code code = is_out_of_space(error) ? Code::no_space : Code::file_io_error;
    status = refuse(code_of_errno(error, code), "{} (disk.path): {}",
                    wait.flush.with_spills
                        ? "some saved blocks are not on the disk"
                        : "the blocks are gone, but may be back after a restart, since the disk "
                          "could not be written",
                    std::generic_category().message(error));
  }
  // A failed flush carries no count, so it leaves that to the next.
  const bool counts = wait.flush.with_spills && error == 0;
  wait.flush.then(status, counts ? std::exchange(dropped_parts_[wait.flush.cache], 0) : 0);
}

bool Tier::wind_down() {
  return io_.is_idle() && spiller_.backlog() == 0 && !catalog_->needs_sweep() &&
         !space_.is_retiring() && !committer_.has_news() && space_.trim();
}

}  // namespace kvactor::core::disk
