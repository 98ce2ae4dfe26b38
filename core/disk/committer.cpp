#include "core/disk/committer.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>
#include <vector>

namespace kvactor::core::disk {
namespace {

/// What one step copies out of an image.
constexpr std::size_t step_pages = 512;

}  // namespace

/// Some pages of one index file, and after its last ones the sync. It runs on another thread.
struct Committer::Step {
  struct Stretch {
    std::uint32_t first_page = 0;
    std::uint32_t pages = 0;
  };

  void run() {
    if (cut_to_bytes) error = index_file->resize(*cut_to_bytes);
    std::span<std::byte> rest = contents.bytes();
    for (const Stretch& stretch : stretches) {
      if (error != 0) return;
      const auto bytes = rest.first(stretch.pages * page_bytes);
      rest = rest.subspan(bytes.size());
      for (int attempt = 0; attempt == 0 || (error != 0 && attempt < attempts); ++attempt) {
        error = write(stretch.first_page * page_bytes, bytes);
      }
    }
    if (error != 0 || !syncs) return;
    // A sync that has failed may have dropped what it could not write, so a second proves nothing.
    error = data_file->sync();
    if (error == 0) error = index_file->sync();
    has_sync_failed = error != 0;
  }

  Errno write(std::uint64_t offset, std::span<std::byte> bytes) const {
    const auto found = read_back.bytes().first(bytes.size());
    Errno failure = index_file->transfer(Access::write, offset, {bytes});
    if (failure == 0) failure = index_file->transfer(Access::read, offset, {found});
    return failure == end_of_file || (failure == 0 && !std::ranges::equal(found, bytes)) ? EIO
                                                                                         : failure;
  }

  std::shared_ptr<File> index_file;
  std::shared_ptr<File> data_file;
  std::optional<std::uint64_t> cut_to_bytes;
  std::vector<Stretch> stretches;
  Pages contents;
  Pages read_back;
  bool syncs = false;

  Errno error = 0;
  bool has_sync_failed = false;
};

void Committer::start(bool is_durable, Then then) {
  commit_ = Commit{is_durable, std::move(then), {}};
  commit_->erasures = catalog_.erasures();
  if (is_durable) add_control();
  changes_ = catalog_.changes();
  appended_bytes_ = catalog_.appended_bytes();
  for (auto& [number, region] : catalog_.regions) {
    const bool syncs = is_durable && std::exchange(region.needs_sync, false);
    if (!syncs && region.cells.dirty.empty()) continue;
    commit_->due[number] = {std::exchange(region.cells.dirty, {}), region.cells.size()};
  }
  step();
}

/// Only a healthy region that is written and synced beside a suspect one shows whether the fault is
/// that region's or the whole disk's.
void Committer::add_control() {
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
  if (commit_->due.empty()) {
    commit_->is_durable ? check_folder() : finish();
    return;
  }
  auto& [number, due] = *commit_->due.begin();
  Region& region = catalog_.regions.at(number);
  const std::shared_ptr<Step> next = prepare(region, due);
  io_.run([next](Folder&) { next->run(); },
          [this, next, &region] {
            conclude(region, *next);
            step();
          });
}

/// What is in a file that has been deleted is not durable, however often it is synced.
void Committer::check_folder() {
  struct Check {
    std::map<std::uint64_t, std::array<std::shared_ptr<File>, 2>> files;
    Errno error = 0;
  };
  auto check = std::make_shared<Check>();
  for (const auto& [number, region] : catalog_.regions) {
    if (region.records != 0) check->files[number] = {region.index_file, region.data_file};
  }
  const auto keep_deleted =
      [check, syncs = std::exchange(catalog_.folder_needs_sync, false)](Folder& folder) {
        std::erase_if(check->files, [](const auto& region) {
          return std::ranges::none_of(region.second, &File::is_deleted);
        });
        if (syncs) check->error = folder.sync();
      };
  io_.run(keep_deleted, [this, check] {
    if (check->error != 0) {
      io_.report("sync its folder", commit_->error = check->error);
      catalog_.folder_needs_sync = true;
    }
    for (const auto& [number, files] : check->files) {
      io_.report("find one of its files", commit_->error = ENOENT);
      Region& region = catalog_.regions.at(number);
      region.is_suspect = region.is_condemned = region.awaits_rescue = true;
    }
    finish();
  });
}

std::shared_ptr<Committer::Step> Committer::prepare(Region& region, Due& due) const {
  auto next = std::make_shared<Step>();
  next->index_file = region.index_file;
  next->data_file = region.data_file;
  if (region.is_rolled_back) next->cut_to_bytes = index_bytes_for(region.cells.size());
  const std::size_t pages = std::min(due.pages.size(), step_pages);
  next->contents = Pages(pages * page_bytes);
  std::uint32_t longest = 0;
  for (std::size_t i = 0; i < pages; ++i) {
    const std::uint32_t page = due.pages.extract(due.pages.begin()).value();
    std::ranges::copy(region.cells.bytes_from(page).first(page_bytes),
                      next->contents.bytes().subspan(i * page_bytes).begin());
    auto& stretches = next->stretches;
    if (i == 0 || stretches.back().first_page + stretches.back().pages != page) {
      stretches.push_back({page, 0});
    }
    longest = std::max(longest, ++stretches.back().pages);
  }
  next->read_back = Pages(longest * page_bytes);
  next->syncs = commit_->is_durable && due.pages.empty();
  return next;
}

void Committer::conclude(Region& region, const Step& done) {
  const Due& due = commit_->due.at(region.number);
  if (done.error != 0) {
    roll_back(region, done);
  } else if (!due.pages.empty()) {
    return;
  } else {
    region.written_cells = due.cells;
    if (done.syncs) {
      region.synced_cells = due.cells;
      region.is_suspect = false;
      region.strikes = 0;
      commit_->has_any_passed |= !done.stretches.empty();
    }
  }
  commit_->due.erase(region.number);
}

/// Gives up the records that may not have reached the disk, which also ends the need for more of
/// its space. The erasures among the others are tried again by the next commit.
void Committer::roll_back(Region& region, const Step& failed) {
  io_.report(failed.has_sync_failed ? "sync a file" : "write an index", failed.error);
  commit_->error = failed.error;
  region.is_suspect = true;
  commit_->failed_regions.push_back(region.number);
  region.needs_sync = true;
  space_.give_up(region, failed.error);
  region.is_rolled_back = true;

  std::set<std::uint32_t>& dirty = region.cells.dirty;
  dirty.merge(commit_->due.at(region.number).pages);
  for (const Step::Stretch& stretch : failed.stretches) {
    for (std::uint32_t i = 0; i < stretch.pages; ++i) dirty.insert(stretch.first_page + i);
  }
  if (failed.has_sync_failed) {
    region.written_cells = region.synced_cells;
    for (std::uint32_t page = 0; page * cells_per_page < region.cells.size(); ++page) {
      dirty.insert(page);
    }
  }
  const std::uint64_t changes_before = catalog_.changes();
  for (std::uint32_t cell = region.written_cells; cell < region.cells.size(); ++cell) {
    catalog_.discard(region, cell, Catalog::Cause::failed_write);
  }
  // What a failure has changed is no reason to try again at once.
  changes_ += catalog_.changes() - changes_before;
  region.cells.resize(region.written_cells);
}

void Committer::finish() {
  const Commit done = *std::exchange(commit_, std::nullopt);
  if (done.error == 0 && done.is_durable) erasures_ = done.erasures;
  // One strike may be an outage that ended during the commit. Regions go one at a time, in case the
  // whole disk keeps coming and going.
  Region* worst = nullptr;
  for (const std::uint64_t number : done.failed_regions) {
    Region& region = catalog_.regions.at(number);
    if (done.has_any_passed && ++region.strikes >= 2) worst = &region;
  }
  if (worst != nullptr) worst->is_condemned = true;
  done.then(done.error);
}

}  // namespace kvactor::core::disk
