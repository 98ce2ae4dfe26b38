#include "core/disk/disk.hpp"

#include <utility>
#include <variant>

namespace kvactor::core::disk {

Disk::Disk(Pool& pool, DiskPolicy& policy, Setup setup, std::shared_ptr<Completions> completions,
           Hooks hooks)
    : takes_parts(setup.id == 0),
      index_(setup.index),
      id_(setup.id),
      catalog_(std::move(setup.catalog)),
      io_(std::move(setup.devices), std::move(completions), std::move(hooks.now)),
      space_(*catalog_, io_, setup.capacity_bytes),
      committer_(*catalog_, space_, io_,
                 [this, committed = std::move(hooks.committed)] { committed(*this); }),
      reader_(pool, *catalog_, io_, setup.listed, std::move(hooks.reader)),
      evacuator_(pool, *catalog_, reader_),
      rewriter_(policy, *catalog_, space_, io_, reader_) {}

bool Disk::take(const PartIo& io) {
  return io_.take(io, io.request().access == Access::write || reader_.is_saturated());
}

void Disk::finished(const FileTask& task) {
  if (const auto* written = std::get_if<WriteIndexes>(&task.work)) committer_.finished(*written);
  if (const auto* synced = std::get_if<SyncFiles>(&task.work)) committer_.finished(*synced);
  if (const auto* measured = std::get_if<MeasureFreeSpace>(&task.work)) space_.finished(*measured);
  if (const auto* created = std::get_if<CreateRegion>(&task.work)) {
    io_.health().note_creation(created->error);
    space_.finished(*created);
  }
  if (const auto* resized = std::get_if<ResizeRegion>(&task.work)) space_.finished(*resized);
  if (const auto* deleted = std::get_if<DeleteRegion>(&task.work)) space_.finished(*deleted);
  // The `Supervisor` takes `OpenFolder` and `WriteLabel`.
  static_assert(std::variant_size_v<FileTask::Work> == 8, "each kind of task needs a line here");
}

/// A note only keeps an epoch's number over a restart, so one that finds no room is left out.
void Disk::write_notes() {
  constexpr Space::Need need{0, 1};
  while (catalog_->has_unnoted_epoch()) {
    const Space::Verdict verdict = space_.find_room(need);
    if (verdict == Space::Verdict::wait) return;
    Region* region = verdict == Space::Verdict::granted ? &space_.reserve(need) : nullptr;
    if (region != nullptr) --region->reserved_cells;
    catalog_->note_epoch(region);
  }
}

bool Disk::make_room(bool may_read) {
  if (!may_read) rewriter_.stop();
  bool has_more = rewriter_.advance();
  has_more |= evacuator_.advance(may_read);
  return space_.advance() || has_more;
}

bool Disk::prepare_to_close() {
  rewriter_.stop();
  return !io_.has_task() && reader_.is_idle() && rewriter_.is_idle() && may_commit() &&
         !committer_.has_changes() && space_.close_last_region();
}

}  // namespace kvactor::core::disk
