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
      catalog_(std::move(setup.catalog)),
      io_(std::move(setup.devices), std::move(completions)),
      space_(*catalog_, io_, setup.capacity_bytes),
      committer_(*catalog_, space_, io_, [this] { committed(); }),
      spiller_(pool, *catalog_, space_, io_),
      reader_(pool, *catalog_, io_,
              {.ended = std::bind_front(&Fetcher::read_ended, &fetcher_),
               .stored = std::bind_front(&Spiller::forget, &spiller_)}),
      fetcher_(pool, *catalog_, reader_),
      evacuator_(pool, *catalog_, reader_),
      max_flushes_(setup.max_flushes) {
  pool_.set_lower_tier(this);
  io_.counters().disk_used_bytes.set(space_.stored_bytes());
}

void Tier::add_cache(CacheId cache, const Key& identity, std::size_t parts, std::string spec_text) {
  catalog_->add_cache(cache, identity, parts, std::move(spec_text));
  if (cache == dropped_parts_.size()) dropped_parts_.emplace_back();
  dropped_parts_[cache] = 0;
  take_losses();
}

Position Tier::position_of(EntryId id) {
  const Inventory::Entry& entry = inventory_[id];
  return catalog_->find(entry.cache, entry.key, entry.part);
}

void Tier::on_stored(EntryId id) {
  spiller_.forget(id);
  spiller_.enqueue(id);
  io_.counters().spills_waiting.set(spiller_.backlog());
}

/// The disk drops its oldest records first, so a part in use is written again when its record is
/// old.
void Tier::on_used(std::span<const EntryId> entries) {
  for (const EntryId id : entries) {
    if (id == no_entry || spiller_.is_queued(id)) continue;
    const Position position = position_of(id);
    if (position == nowhere || space_.is_old(position)) spiller_.enqueue(id);
  }
}

bool Tier::on_evict(EntryId id) {
  if (holds(id)) return true;
  if (spiller_.is_unwritten(id)) count_dropped(inventory_[id].cache);
  return false;
}

void Tier::count_dropped(CacheId cache) {
  io_.counters().spills_dropped.add(1);
  ++dropped_parts_[cache];
}

bool Tier::is_busy() const {
  return spiller_.is_busy() || fetcher_.has_pins() || !reader_.is_idle();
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
    catalog_->retry_notes();
    spiller_.retry_failed();
    sequence = spiller_.last_sequence();
  }
  flushes_.push_back({std::move(flush), sequence});
}

void Tier::abandon(LeaseId id) {
  fetcher_.abandon(id);
  std::erase_if(flushes_, [id](const PendingFlush& pending) { return pending.flush.id == id; });
}

void Tier::finished(PartIo& io) {
  if (io.request().access == Access::read) {
    reader_.finished(io);
  } else {
    spiller_.finished(io);
  }
}

void Tier::finished(const FileTask& task) {
  io_.task_finished();
  if (const auto* written = std::get_if<WriteIndex>(&task.work)) committer_.finished(*written);
  if (const auto* checked = std::get_if<CheckFolder>(&task.work)) committer_.finished(*checked);
  if (const auto* measured = std::get_if<MeasureFreeSpace>(&task.work)) space_.finished(*measured);
  if (const auto* created = std::get_if<CreateRegion>(&task.work)) space_.finished(*created);
  if (const auto* resized = std::get_if<ResizeRegion>(&task.work)) space_.finished(*resized);
  if (const auto* deleted = std::get_if<DeleteRegion>(&task.work)) space_.finished(*deleted);
  static_assert(std::variant_size_v<FileTask::Work> == 6, "each kind of task needs a line here");
}

bool Tier::advance() {
  catalog_->sweep();
  bool has_more = fetcher_.advance();
  if (!std::exchange(has_just_committed_, false)) commit();
  const std::uint64_t backlog = spiller_.backlog();
  if (is_spilling_) {
    spiller_.advance(!reader_.is_idle());
  } else {
    spiller_.stop();
  }
  // Spills that are given up free room that a load or a save may be waiting for.
  has_more |= spiller_.backlog() < backlog;
  has_more |= evacuator_.advance(is_spilling_);
  has_more |= space_.advance();
  take_losses();
  commit();
  // The end of a long chain may exceed `memory.max_blocks` until its spills are protected.
  if (!spiller_.has_unprotected()) pool_.enforce_max_blocks();

  io_.counters().spills_waiting.set(spiller_.backlog());
  io_.counters().disk_used_bytes.set(space_.stored_bytes());
  return has_more || catalog_->needs_sweep();
}

void Tier::take_losses() {
  for (const Catalog::Loss& loss : catalog_->take_losses()) {
    const auto part = static_cast<std::uint32_t>(loss.part.part);
    const EntryId id = inventory_.find(loss.cache, loss.part.key, part);
    if (id == no_entry) {
      pool_.report_lost(loss.cache, loss.part);
      if (loss.cause == Catalog::Cause::failed_write) count_dropped(loss.cache);
    } else if (loss.cause != Catalog::Cause::age) {
      spiller_.mark_failed(id, committer_.error() != 0 ? committer_.error() : EIO);
    }
  }
  if (const auto failure = spiller_.take_failure()) {
    for (PendingFlush& pending : flushes_) {
      if (pending.flush.with_spills && pending.sequence >= failure->sequence)
        pending.error = failure->error;
    }
  }
}

void Tier::commit() {
  take_losses();
  if (catalog_->needs_sweep() || space_.is_retiring()) return;
  const bool is_noted = !catalog_->has_unnoted_epoch() || !is_spilling_;
  if (is_noted && committer_.are_erasures_durable()) {
    std::erase_if(flushes_, [this](const PendingFlush& pending) {
      if (!pending.flush.with_spills) answer(pending, 0);
      return !pending.flush.with_spills;
    });
  }
  if (io_.has_task()) return;

  bool is_durable = false;
  for (PendingFlush& pending : flushes_) {
    pending.is_in_commit = is_noted && spiller_.has_finished(pending.sequence);
    is_durable |= pending.is_in_commit;
  }
  const bool is_due = committer_.has_changes() &&
                      (!spiller_.is_busy() || committer_.uncommitted_bytes() >= bytes_per_commit);
  if (is_durable || is_due) committer_.start(is_durable);
}

void Tier::committed() {
  has_just_committed_ = true;
  take_losses();
  const Errno error = committer_.error();
  std::erase_if(flushes_, [&](PendingFlush& pending) {
    if (pending.flush.with_spills && error != 0) pending.error = error;
    if (pending.is_in_commit) answer(pending, error);
    return pending.is_in_commit;
  });
}

void Tier::answer(const PendingFlush& pending, Errno error) {
  if (error == 0) error = pending.error;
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
  return !io_.has_task() && reader_.is_idle() && spiller_.backlog() == 0 &&
         !catalog_->needs_sweep() && !space_.is_retiring() && !committer_.has_changes() &&
         space_.close_last_region();
}

}  // namespace kvactor::core::disk
