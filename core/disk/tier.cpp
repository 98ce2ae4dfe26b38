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

Tier::Tier(Pool& pool, Setup setup, std::shared_ptr<Completions> completions)
    : pool_(pool),
      inventory_(pool.inventory()),
      counters_(std::move(setup.counters)),
      policy_(make_policy(setup.policy)),
      disks_(setup.disks.size()),
      spiller_(pool, disks_, *counters_),
      filter_(pool, disks_, policy_, spiller_, *counters_),
      fetcher_(pool, disks_),
      max_flushes_(setup.max_flushes) {
  const Disk::Hooks hooks{{.ended = std::bind_front(&Fetcher::read_ended, &fetcher_),
                           .stored = std::bind_front(&SpillFilter::forget, &filter_)},
                          std::bind_front(&Tier::committed, this)};
  for (Disk::Setup& each : setup.disks) {
    disks_.add(*open_.emplace_back(
        std::make_unique<Disk>(pool, policy_, std::move(each), completions, hooks)));
  }
  pool_.set_lower_tier(this);
  update_counters();
}

void Tier::add_cache(CacheId cache, const Key& identity, std::size_t parts,
                     const std::string& spec_text) {
  for (Disk* disk : disks_) disk->catalog().add_cache(cache, identity, parts, spec_text);
  if (cache == dropped_parts_.size()) dropped_parts_.emplace_back();
  dropped_parts_[cache] = 0;
  policy_.forget_cache(cache);
  take_losses();
}

void Tier::remove_cache(CacheId cache) {
  for (Disk* disk : disks_) disk->catalog().remove_cache(cache);
}

Holdings Tier::list(const Key& identity) {
  return open_.front()->catalog().list(identity);
}

void Tier::remove(CacheId cache, std::span<const Item> items) {
  for (Disk* disk : disks_) disk->catalog().remove(cache, items);
  policy_.remove(cache, items);
}

void Tier::reset(CacheId cache, Epoch epoch) {
  for (Disk* disk : disks_) disk->catalog().reset(cache, epoch);
}

void Tier::set_mark(CacheId cache, Mark mark) {
  for (Disk* disk : disks_) disk->catalog().set_mark(cache, mark);
}

void Tier::set_store_position(CacheId cache, Mark position) {
  for (Disk* disk : disks_) disk->catalog().set_store_position(cache, position);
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
  if (holds(id)) return true;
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
  const bool is_queueing = flush.with_spills && filter_.is_queueing();
  flushes_.push_back({std::move(flush), sequence, is_queueing});
}

void Tier::abandon(LeaseId id) {
  fetcher_.abandon(id);
  std::erase_if(flushes_, [id](const PendingFlush& pending) { return pending.flush.id == id; });
}

void Tier::finished(PartIo& io) {
  for (const auto& disk : open_) {
    if (!disk->io().take(io)) continue;
    if (Rewriter::owns(io)) return disk->rewriter().finished(io);
    return io.request().access == Access::read ? disk->reader().finished(io)
                                               : spiller_.finished(*disk, io);
  }
}

void Tier::finished(const FileTask& task) {
  for (const auto& disk : open_) {
    if (disk->io().take(task)) return disk->finished(task);
  }
}

bool Tier::advance() {
  for (Disk* disk : disks_) disk->catalog().sweep();
  bool has_more = fetcher_.advance();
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
  answer_flushes();
  // The end of a long chain may exceed `memory.max_blocks` until its spills are protected.
  if (!spiller_.has_unprotected()) pool_.enforce_max_blocks();
  update_counters();
  return has_more;
}

void Tier::update_counters() {
  std::uint64_t used_bytes = 0;
  for (Disk* disk : disks_) used_bytes += disk->space().stored_bytes();
  counters_->disk_used_bytes.set(used_bytes);
  counters_->spills_waiting.set(spiller_.backlog() + filter_.undecided());
}

void Tier::take_losses() {
  for (Disk* disk : disks_) {
    for (const Catalog::Loss& loss : disk->catalog().take_losses()) {
      const auto part = static_cast<std::uint32_t>(loss.part.part);
      if (disks_.find(loss.cache, loss.part.key, part)) continue;
      const EntryId id = inventory_.find(loss.cache, loss.part.key, part);
      if (id == no_entry) {
        pool_.report_lost(loss.cache, loss.part);
        if (loss.cause == Catalog::Cause::failed_write) count_dropped(loss.cache);
      } else if (loss.cause != Catalog::Cause::age) {
        const Errno error = disk->committer().error();
        spiller_.mark_failed(id, error != 0 ? error : EIO);
      }
    }
  }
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
  const std::size_t index = disk.index();
  const bool is_noted = !disk.catalog().has_unnoted_epoch() || !is_spilling_;
  if (is_noted && committer.are_erasures_durable()) {
    for (PendingFlush& pending : flushes_) {
      if (!pending.flush.with_spills) pending.done[index] = true;
    }
  }
  if (disk.io().has_task()) return;

  bool is_durable = disk.rewriter().needs_sync();
  for (PendingFlush& pending : flushes_) {
    pending.in_commit[index] = !pending.done[index] && is_noted && !pending.is_queueing &&
                               spiller_.has_finished(pending.sequence);
    is_durable |= pending.in_commit[index];
  }
  const bool is_due = committer.has_changes() &&
                      (!spiller_.is_busy() || committer.uncommitted_bytes() >= bytes_per_commit);
  if (is_durable || is_due) committer.start(is_durable);
}

void Tier::committed(Disk& disk) {
  disk.has_just_committed = true;
  take_losses();
  const Errno error = disk.committer().error();
  for (PendingFlush& pending : flushes_) {
    const bool was_in_commit = pending.in_commit[disk.index()];
    if (error != 0 && (was_in_commit || pending.flush.with_spills)) pending.error = error;
    if (was_in_commit) pending.done[disk.index()] = true;
    pending.in_commit[disk.index()] = false;
  }
}

void Tier::answer_flushes() {
  std::erase_if(flushes_, [this](const PendingFlush& pending) {
    const auto is_done = [&](const Disk* disk) { return pending.done[disk->index()]; };
    if (!std::ranges::all_of(disks_, is_done)) return false;
    answer(pending);
    return true;
  });
}

void Tier::answer(const PendingFlush& pending) {
  const Errno error = pending.error;
  Status status;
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
  if (spiller_.backlog() != 0) return false;
  bool is_closed = true;
  for (Disk* disk : disks_) is_closed &= disk->prepare_to_close();
  return is_closed;
}

}  // namespace kvactor::core::disk
