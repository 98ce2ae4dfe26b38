#include "core/disk/write/committer.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

namespace kvactor::core::disk {
namespace {

constexpr std::size_t pages_per_task = 512;

}  // namespace

void Committer::start(bool is_durable) {
  commit_ = Commit{.is_durable = is_durable, .erasures = catalog_.erasures()};
  if (is_durable) include_healthy_region();
  changes_ = catalog_.changes();
  appended_bytes_ = catalog_.appended_bytes();
  for (auto& [number, region] : catalog_.regions) {
    const bool syncs = is_durable && std::exchange(region.needs_sync, false);
    if (!syncs && region.cells.dirty.empty()) continue;
    commit_->due[number] = {std::exchange(region.cells.dirty, {}), region.cells.size()};
  }
  step();
}

/// If a region is suspect, makes the commit write and sync a healthy one too. That shows whether
/// the fault is the suspect region's or the whole disk's.
void Committer::include_healthy_region() {
  Region* healthy = nullptr;
  bool has_suspect = false;
  for (auto& [number, region] : catalog_.regions) {
    has_suspect |= region.is_suspect;
    if (!region.is_suspect && region.cells.size() != 0) healthy = &region;
  }
  if (!has_suspect || healthy == nullptr) return;
  healthy->cells.dirty.insert(0);
  healthy->needs_sync = true;
}

void Committer::step() {
  WriteIndexes task;
  std::size_t pages_left = pages_per_task;
  for (auto& [number, due] : commit_->due) {
    Region& region = catalog_.regions.at(number);
    if (due.is_written || pages_left == 0) continue;
    if (due.pages.empty() && !region.is_rolled_back) {
      region.written_cells = due.cells;
      due.is_written = true;
      continue;
    }
    const std::size_t pages = std::min(due.pages.size(), pages_left);
    pages_left -= pages;
    task.writes.push_back(prepare(region, due, pages));
  }
  if (!task.writes.empty()) return io_.submit(std::move(task));
  commit_->is_durable ? sync() : finish();
}

/// Copies the region's next dirty pages.
WriteIndex Committer::prepare(Region& region, Due& due, std::size_t pages) {
  WriteIndex task{region.number, region.index_file};
  if (region.is_rolled_back) task.cut_to_bytes = index_bytes_for(region.cells.size());
  task.contents = Pages(pages * page_bytes);
  std::uint32_t longest = 0;
  for (std::size_t i = 0; i < pages; ++i) {
    const std::uint32_t page = due.pages.extract(due.pages.begin()).value();
    std::ranges::copy(region.cells.bytes_from(page).first(page_bytes),
                      task.contents.bytes().subspan(i * page_bytes).begin());
    if (i == 0 || task.ranges.back().first_page + task.ranges.back().pages != page) {
      task.ranges.push_back({page, 0});
    }
    longest = std::max(longest, ++task.ranges.back().pages);
  }
  task.read_back = Pages(longest * page_bytes);
  return task;
}

void Committer::finished(const WriteIndexes& done) {
  for (const WriteIndex& write : done.writes) {
    Region& region = catalog_.regions.at(write.number);
    Due& due = commit_->due.at(write.number);
    if (write.error != 0) {
      region.cells.dirty.merge(due.pages);
      for (const WriteIndex::PageRange& range : write.ranges) {
        for (std::uint32_t i = 0; i < range.pages; ++i)
          region.cells.dirty.insert(range.first_page + i);
      }
      roll_back(region, "write an index", write.error);
    } else if (due.pages.empty()) {
      region.written_cells = due.cells;
      due.is_written = true;
    }
  }
  step();
}

/// The last step of a durable commit.
void Committer::sync() {
  SyncFiles task{.syncs_folder = std::exchange(catalog_.folder_needs_sync, false)};
  for (const auto& [number, region] : catalog_.regions) {
    for (const std::shared_ptr<File>& file : {region.data_file, region.index_file}) {
      if (commit_->due.contains(number)) task.to_sync.push_back({number, file});
      if (region.records != 0) task.to_check.push_back({number, file});
    }
  }
  io_.submit(std::move(task));
}

void Committer::finished(const SyncFiles& done) {
  for (const SyncFiles::RegionFile& synced : done.to_sync) {
    if (synced.error == 0 || !commit_->due.contains(synced.number)) continue;
    Region& region = catalog_.regions.at(synced.number);
    region.written_cells = region.synced_cells;
    for (std::uint32_t page = 0; page * cells_per_page < region.cells.size(); ++page) {
      region.cells.dirty.insert(page);
    }
    roll_back(region, "sync a file", synced.error);
  }
  for (const auto& [number, due] : commit_->due) {
    Region& region = catalog_.regions.at(number);
    region.synced_cells = due.cells;
    region.is_suspect = false;
    region.isolated_failures = 0;
    commit_->has_any_succeeded |= due.has_pages;
  }
  if (done.folder_error != 0) {
    io_.report("sync its folder", commit_->error = done.folder_error);
    catalog_.folder_needs_sync = true;
  }
  for (const std::uint64_t number : done.deleted_regions) {
    io_.report("find one of its files", commit_->error = ENOENT);
    Region& region = catalog_.regions.at(number);
    region.is_suspect = region.must_retire = region.needs_evacuation = true;
  }
  finish();
}

/// Discards the records that may not have reached the disk, so the index file need not grow for
/// them. The erasures of earlier records are tried again by the next commit.
void Committer::roll_back(Region& region, const char* action, Errno error) {
  io_.report(action, error);
  commit_->error = error;
  commit_->due.erase(region.number);
  commit_->failed_regions.push_back(region.number);
  region.is_suspect = true;
  region.needs_sync = true;
  space_.stop_filling(region, error);
  region.is_rolled_back = true;

  const std::uint64_t changes_before = catalog_.changes();
  for (std::uint32_t cell = region.written_cells; cell < region.cells.size(); ++cell) {
    catalog_.discard(region, cell, Catalog::Cause::failed_write);
  }
  // These discards do not count as changes, or they would start another commit at once.
  changes_ += catalog_.changes() - changes_before;
  region.cells.resize(region.written_cells);
}

void Committer::finish() {
  const Commit& done = *commit_;
  if (done.error == 0 && done.is_durable) erasures_ = done.erasures;
  // One isolated failure may be an outage that ended during the commit, so it takes two to retire a
  // region. A commit retires at most one, in case the whole disk keeps failing and recovering.
  Region* worst = nullptr;
  for (const std::uint64_t number : done.failed_regions) {
    Region& region = catalog_.regions.at(number);
    if (done.has_any_succeeded && ++region.isolated_failures >= 2) worst = &region;
  }
  if (worst != nullptr) worst->must_retire = true;
  committed_();
  commit_.reset();
}

}  // namespace kvactor::core::disk
