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
/// With several disks, a flush that has met an error begins again. This is enough for a disk that
/// keeps failing to be taken out meanwhile.
constexpr int max_flush_repeats = 8;

}  // namespace

Tier::Tier(Pool& pool, Setup setup, std::shared_ptr<Completions> completions, const Timer& timer)
    : pool_(pool),
      inventory_(pool.inventory()),
      counters_(std::move(setup.counters)),
      policy_(make_policy(setup.policy)),
      now_(timer.now),
      disks_(setup.disks.folders.size()),
      spiller_(pool, disks_, *counters_),
      filter_(pool, disks_, policy_, spiller_, *counters_),
      fetcher_(pool, disks_),
      rechecks_(pool, disks_, std::bind_front(&Tier::spill_again, this)),
      supervisor_(
          pool, policy_, disks_, std::move(setup.disks), std::move(completions),
          {.disk = {.reader = {.ended = std::bind_front(&Fetcher::read_ended, &fetcher_),
                               .advanced = std::bind_front(&Fetcher::read_advanced, &fetcher_),
                               .stored = std::bind_front(&SpillFilter::forget, &filter_)},
                    .committed = std::bind_front(&Tier::committed, this),
                    .now = timer.now},
           .arrived = std::bind_front(&Tier::arrived, this),
           .left = std::bind_front(&Tier::left, this),
           .advance_by = timer.advance_by}),
      caches_(disks_, supervisor_, rechecks_),
      max_flushes_(setup.max_flushes),
      answers_for_unlisted_(setup.answers_for_unlisted) {
  pool_.set_lower_tier(this);
  supervisor_.start();
  update_counters();
}

void Tier::add_cache(CacheId cache, Caches::Open open, std::span<const Written> listed) {
  caches_.add(cache, std::move(open), listed);
  if (cache == dropped_parts_.size()) dropped_parts_.emplace_back();
  dropped_parts_[cache] = 0;
  policy_.forget_cache(cache);
  take_losses();
}

void Tier::arrived(Disk& disk, std::map<Key, Holdings>& holdings) {
  caches_.arrived(disk, holdings);
  for (PendingFlush& pending : flushes_) {
    pending.in_commit[disk.index()] = pending.done[disk.index()] = false;
  }
}

/// What the disk had not synced may never come back, so it counts as dropped.
void Tier::left(Disk& disk) {
  take_losses(disk);
  disk.reader().give_up();
  spiller_.take_back(disk);
  caches_.left(disk);
  for (const auto& [number, region] : disk.catalog().regions) {
    for (std::uint32_t cell = region.synced_cells; cell < region.cells.size(); ++cell) {
      const std::optional<CacheId> cache = disk.catalog().cache_served_by(region, cell);
      const Cell& record = region.cells[cell];
      if (cache && inventory_.find(*cache, record.key, record.part) == no_entry &&
          !disks_.find(*cache, record.key, record.part)) {
        count_dropped(*cache);
      }
    }
  }
}

void Tier::remove(CacheId cache, std::span<const Item> items) {
  caches_.remove(cache, items);
  policy_.remove(cache, items);
}

void Tier::purge(CacheId cache) {
  if (!supervisor_.keeps_label()) return;
  caches_.drop_all(cache);
  inventory_.drop_all(cache);
}

void Tier::spill_again(EntryId id) {
  spiller_.enqueue(id);
  for (PendingFlush& pending : flushes_) {
    if (pending.flush.with_spills) begin_again(pending);
  }
}

Place Tier::place_of(EntryId id) {
  const Inventory::Entry& entry = inventory_[id];
  return disks_.find(entry.cache, entry.key, entry.part);
}

void Tier::on_stored(EntryId id) {
  filter_.on_stored(id);
  counters_->spills_waiting.set(spiller_.backlog() + filter_.undecided());
}

bool Tier::on_evict(EntryId id) {
  if (const Place place = place_of(id)) {
    const Inventory::Entry& entry = inventory_[id];
    if (place.cell().write != entry.owner)
      rechecks_.add_lost(entry.cache, {{entry.key, entry.owner, entry.part}});
    return true;
  }
  if (spiller_.is_unwritten(id) || filter_.is_undecided(id)) count_dropped(inventory_[id].cache);
  if (filter_.is_declined(id)) ++dropped_parts_[inventory_[id].cache];
  return false;
}

void Tier::count_dropped(CacheId cache) {
  counters_->spills_dropped.add(1);
  ++dropped_parts_[cache];
}

bool Tier::is_busy() const {
  return spiller_.is_busy() || fetcher_.has_pins() || disks_.is_any_reading();
}

void Tier::flush(Flush flush) {
  Spiller::Sequence sequence = 0;
  if (flush.with_spills) {
    const auto is_flush = [](const PendingFlush& pending) { return pending.flush.with_spills; };
    if (std::cmp_greater_equal(std::ranges::count_if(flushes_, is_flush), max_flushes_)) {
      flush.then(
          refuse(
              Code::overloaded,
              "{} flushes are already waiting for the disk (a quarter of limits.queued_operations)",
              max_flushes_),
          0);
      return;
    }
    for (Disk* disk : disks_) disk->catalog().retry_notes();
    spiller_.retry_failed();
    filter_.queue_all();
    sequence = spiller_.last_sequence();
  }
  supervisor_.retry_label();
  const bool is_queueing = flush.with_spills && filter_.is_queueing();
  flushes_.push_back({std::move(flush), sequence, is_queueing});
}

void Tier::abandon(LeaseId id) {
  fetcher_.abandon(id);
  std::erase_if(flushes_, [id](const PendingFlush& pending) { return pending.flush.id == id; });
}

void Tier::finished(PartIo& io) {
  Disk& disk = *supervisor_.take(io);
  if (Rewriter::owns(io)) {
    if (disks_.contains(disk)) disk.rewriter().finished(io);
    return;
  }
  if (io.request().access == Access::read) return disk.reader().finished(io);
  disks_.contains(disk) ? spiller_.finished(disk, io) : spiller_.finished_late(disk, io);
}

void Tier::finished(FileTask& task) {
  if (Disk* disk = supervisor_.take(task)) disk->finished(task);
}

bool Tier::advance() {
  supervisor_.advance();
  const std::uint64_t label_version = supervisor_.debts().version();
  rechecks_.advance();
  for (Disk* disk : disks_) disk->catalog().sweep();
  bool has_more = fetcher_.advance(now_());
  filter_.advance();
  has_more |= filter_.is_queueing();
  for (PendingFlush& pending : flushes_) {
    if (!pending.is_queueing) continue;
    pending.sequence = spiller_.last_sequence();
    pending.is_queueing = filter_.is_queueing();
  }
  take_losses();
  for (Disk* disk : disks_) {
    if (!std::exchange(disk->has_just_committed, false)) commit(*disk);
    if (is_spilling_) disk->write_notes();
    disk->rewriter().advance();
  }
  const std::uint64_t backlog = spiller_.backlog();
  is_spilling_ ? spiller_.advance() : spiller_.stop();
  // Spills that are given up free room that a load or a save may be waiting for.
  has_more |= spiller_.backlog() < backlog;
  for (Disk* disk : disks_) has_more |= disk->make_room(is_spilling_);
  take_losses();
  for (Disk* disk : disks_) {
    commit(*disk);
    has_more |= disk->catalog().needs_sweep();
  }
  has_more |= answer_flushes();
  supervisor_.arm_watch();
  // The end of a long chain may exceed `memory.max_blocks` until its spills are protected.
  if (!spiller_.has_unprotected()) pool_.enforce_max_blocks();
  update_counters();
  return has_more || supervisor_.debts().version() != label_version;
}

void Tier::update_counters() {
  std::uint64_t used_bytes = 0;
  for (Disk* disk : disks_) used_bytes += disk->space().stored_bytes();
  counters_->disk_used_bytes.set(used_bytes);
  counters_->spills_waiting.set(spiller_.backlog() + filter_.undecided());
}

void Tier::take_losses(Disk& disk) {
  for (const Catalog::Loss& loss : disk.catalog().take_losses()) {
    const auto part = static_cast<std::uint32_t>(loss.part.part);
    const Place other = disks_.find(loss.cache, loss.part.key, part);
    const EntryId id = inventory_.find(loss.cache, loss.part.key, part);
    if ((other && other.cell().write != loss.part.write) ||
        (id != no_entry && inventory_[id].owner != loss.part.write)) {
      rechecks_.add_lost(loss.cache, {loss.part});
    }
    if (other) continue;
    if (id == no_entry) {
      pool_.report_lost(loss.cache, loss.part);
      if (loss.cause == Catalog::Cause::failed_write) count_dropped(loss.cache);
    } else if (loss.cause != Catalog::Cause::age) {
      const Errno error = disk.committer().error();
      spiller_.mark_failed(id, error != 0 ? error : EIO);
    }
  }
}

void Tier::take_losses() {
  for (Disk* disk : disks_) take_losses(*disk);
  if (const auto failure = spiller_.take_failure()) {
    for (PendingFlush& pending : flushes_) {
      if (pending.flush.with_spills && pending.sequence >= failure->sequence)
        pending.error = failure->error;
    }
  }
}

void Tier::commit(Disk& disk) {
  if (!disk.may_commit()) return;
  Committer& committer = disk.committer();
  Debts& debts = supervisor_.debts();
  const std::size_t index = disk.index();
  const bool is_noted = !disk.catalog().has_unnoted_epoch() || !is_spilling_;
  if (is_noted && committer.are_erasures_durable()) {
    for (PendingFlush& pending : flushes_) {
      if (!pending.flush.with_spills) pending.done[index] = true;
    }
    if (supervisor_.keeps_label()) {
      debts.syncing(disk.id());
      debts.synced(disk.id());
    }
  }
  if (disk.io().health().lags() && disk.synced_changes == disk.catalog().changes()) {
    // It has nothing to sync, so no flush waits for it to say so.
    for (PendingFlush& pending : flushes_) {
      if (pending.flush.with_spills && !pending.is_queueing &&
          spiller_.has_finished(pending.sequence))
        pending.done[index] = true;
    }
  }
  if (disk.io().has_task()) return;

  // One of several disks is tried until it has either worked or been taken out.
  const bool is_on_trial = disks_.listed() > 1 && disk.io().health().is_doubtful();
  bool is_durable = disk.rewriter().needs_sync() ||
                    (is_spilling_ && (is_on_trial || debts.needs_sync(disk.id())));
  for (PendingFlush& pending : flushes_) {
    pending.in_commit[index] = !pending.done[index] && is_noted && !pending.is_queueing &&
                               spiller_.has_finished(pending.sequence);
    is_durable |= pending.in_commit[index];
  }
  const bool is_due = committer.has_changes() &&
                      (!spiller_.is_busy() || committer.uncommitted_bytes() >= bytes_per_commit);
  if (is_durable) {
    disk.syncing_changes = disk.catalog().changes();
    debts.syncing(disk.id());
  }
  if (is_durable || is_due) committer.start(is_durable);
}

void Tier::committed(Disk& disk) {
  disk.has_just_committed = true;
  take_losses();
  const Errno error = disk.committer().error();
  const std::optional<std::uint64_t> synced = std::exchange(disk.syncing_changes, std::nullopt);
  if (error != 0 || synced) disk.io().health().note_commit(error);
  if (error == 0 && synced) {
    disk.synced_changes = *synced;
    supervisor_.debts().synced(disk.id());
  }
  for (PendingFlush& pending : flushes_) {
    const bool was_in_commit = pending.in_commit[disk.index()];
    if (error != 0 && (was_in_commit || pending.flush.with_spills)) pending.error = error;
    if (was_in_commit) pending.done[disk.index()] = true;
    pending.in_commit[disk.index()] = false;
  }
}

void Tier::begin_again(PendingFlush& pending) {
  if (pending.flush.with_spills) pending.sequence = spiller_.last_sequence();
  pending.in_commit.reset();
  pending.done.reset();
}

/// Returns whether a flush has begun again.
bool Tier::answer_flushes() {
  if (flushes_.empty() || (supervisor_.keeps_label() && !supervisor_.is_recorded())) return false;
  bool has_more = false;
  const bool has_losses = rechecks_.has_losses();
  std::erase_if(flushes_, [&](PendingFlush& pending) {
    const auto is_done = [&](const Disk* disk) { return pending.done[disk->index()]; };
    if (!std::ranges::all_of(disks_, is_done) || pending.is_queueing ||
        !spiller_.has_finished(pending.sequence) || (pending.flush.with_spills && has_losses)) {
      return false;
    }
    if (pending.error != 0 && disks_.listed() > 1 && pending.repeats++ < max_flush_repeats) {
      pending.error = 0;
      if (pending.flush.with_spills) spiller_.retry_failed();
      begin_again(pending);
      has_more = true;
      return false;
    }
    answer(pending);
    return true;
  });
  return has_more;
}

void Tier::answer(const PendingFlush& pending) {
  // Saved parts are durable without the label. A removal needs the debts in it.
  const bool needs_label = pending.error == 0 && !pending.flush.with_spills;
  const Errno error = needs_label ? supervisor_.label_error() : pending.error;
  Status status;
  if (error == 0 && !pending.flush.with_spills) {
    std::string shortfall = supervisor_.shortfall(answers_for_unlisted_);
    if (!shortfall.empty()) status = {Code::incomplete, std::move(shortfall)};
  }
  if (error != 0) {
    const Code code = is_out_of_space(error) ? Code::no_space : Code::file_io_error;
    status = refuse(code_of_errno(error, code), "{} (disk.path): {}",
                    pending.flush.with_spills
                        ? "some saved blocks are not on the disk"
                        : "the blocks are gone, but may be back after a restart, since the disk "
                          "could not be written",
                    std::generic_category().message(error));
  }
  // A failed flush reports no dropped parts, so they stay for the next one.
  const bool counts = pending.flush.with_spills && error == 0;
  pending.flush.then(status, counts ? std::exchange(dropped_parts_[pending.flush.cache], 0) : 0);
}

bool Tier::prepare_to_close() {
  supervisor_.close();
  if (spiller_.backlog() != 0) return false;
  bool is_closed = true;
  for (Disk* disk : disks_) is_closed &= disk->prepare_to_close();
  return is_closed;
}

}  // namespace kvactor::core::disk
