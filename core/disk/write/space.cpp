#include "core/disk/write/space.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/model/limits.hpp"

namespace kvactor::core::disk {
namespace {

using State = Region::State;

constexpr std::uint64_t wanted_regions = 16;
/// Regions are smaller than wanted if their parts are tiny or huge. This bounds the open files, and
/// with `cells_per_region` the index's memory.
constexpr std::size_t max_regions = 40;
/// If other programs fill the file system, a region is retired only if there are this many.
/// Otherwise each retirement would cost a large share of the records.
constexpr std::size_t least_regions_to_shrink = 4;

/// A 32nd of each region is left for its index, which is enough for parts of a page.
std::uint64_t region_data_bytes(std::uint64_t limit_bytes) {
  return limit_bytes / wanted_regions / 32 * 31 / page_bytes * page_bytes;
}

std::uint64_t cells_per_region(std::uint64_t limit_bytes) {
  return std::clamp<std::uint64_t>(limit_bytes / wanted_regions / piece_bytes, 1U << 17U,
                                   max_region_cells);
}

std::uint64_t index_growth(const Region& region, std::uint32_t cells) {
  const std::uint64_t bytes = index_bytes_for(region.cells.size() + region.reserved_cells + cells);
  return bytes - std::min(bytes, region.index_bytes);
}

/// Whether a region's data file has worked, so that it can become the spare.
bool is_worth_reusing(const Region& region) {
  return region.records != 0 || (region.cells.size() != 0 && !region.is_suspect);
}

}  // namespace

std::uint64_t capacity_of(std::uint64_t size_bytes) {
  return size_bytes - size_bytes / 256 - 64_KiB;
}

bool can_hold(std::uint64_t capacity_bytes, std::uint64_t part_bytes) {
  // A page is left for notes of epochs, or they and the part would retire each other for ever.
  return round_up(part_bytes, page_bytes) + index_bytes_for(cells_for(part_bytes)) + page_bytes <=
         capacity_bytes;
}

Space::Space(Catalog& catalog, Io& io, std::uint64_t capacity_bytes)
    : catalog_(catalog), io_(io), capacity_bytes_(capacity_bytes), limit_bytes_(capacity_bytes) {
  if (const Region* region = newest()) next_number_ = region->number + 1;
  for (auto& [number, region] : catalog_.regions) region.turn = next_turn_++;
}

Region* Space::newest() const {
  return catalog_.regions.empty() ? nullptr : &catalog_.regions.rbegin()->second;
}

Region* Space::open_region() const {
  Region* last = newest();
  return last != nullptr && last->state == State::open && !last->is_rolled_back ? last : nullptr;
}

std::uint64_t Space::max_parts() const {
  return max_regions * cells_per_region(limit_bytes_);
}

std::uint64_t Space::turn_bytes() const {
  const std::uint64_t regions = std::max<std::uint64_t>(catalog_.regions.size(), wanted_regions);
  return std::max(limit_bytes_ / regions, newest()->data_bytes);
}

bool Space::is_retiring() const {
  return retiring_ != nullptr || std::ranges::any_of(catalog_.regions, [](const auto& each) {
           return each.second.must_retire;
         });
}

std::uint64_t Space::used_bytes() const {
  std::uint64_t total = spare_.size_bytes;
  for (const auto& [number, region] : catalog_.regions) total += region.size_bytes();
  return total;
}

std::uint64_t Space::stored_bytes() const {
  const Region* last = newest();
  return used_bytes() - (last == nullptr ? 0 : last->data_bytes - last->data_end);
}

bool Space::close_last_region() {
  is_closing_ = true;
  Region* last = newest();
  if (last == nullptr || last->state == State::closed) return true;
  close(*last);
  return false;
}

bool Space::fits(const Region& region, const Need& need) const {
  const std::uint64_t cells = region.cells.size() + region.reserved_cells + need.cells;
  const std::uint64_t data_end = region.data_end + need.data_bytes;
  const bool is_first = cells == need.cells;
  return !region.is_rolled_back && data_end <= region.data_bytes &&
         (is_first || (cells <= cells_per_region(limit_bytes_) &&
                       data_end + index_bytes_for(cells) <= limit_bytes_ / wanted_regions));
}

/// A note has no data, and does not wait, since a removal may be waiting for it.
bool Space::must_respect_set_aside(const Need& need) const {
  return set_aside_ && need.data_bytes != 0 && open_region() != nullptr;
}

bool Space::has_room(const Need& need) const {
  return has_room_with_set_aside(need) &&
         (!must_respect_set_aside(need) || fits(*newest(), need + *set_aside_));
}

bool Space::has_room_with_set_aside(const Need& need) const {
  const Region* region = newest();
  if (region == nullptr || region->state != State::open || !fits(*region, need)) return false;
  const std::uint64_t growth = index_growth(*region, need.cells);
  return growth == 0 || used_bytes() + growth <= limit_bytes_;
}

Region& Space::reserve(const Need& need) {
  Region& region = *newest();
  region.index_bytes += index_growth(region, need.cells);
  region.reserved_cells += need.cells;
  region.data_end += need.data_bytes;
  return region;
}

void Space::stop_filling(Region& region, Errno error) {
  if (region.state != State::open) return;
  region.state = State::full;
  is_disk_full_ = is_out_of_space(error);
}

Space::Verdict Space::find_room(const Need& need) {
  if (std::exchange(has_failed_, false)) return Verdict::failed;
  if (has_room(need)) return Verdict::granted;
  has_demand_ |= must_respect_set_aside(need);
  if (must_respect_set_aside(need) || io_.has_task() || is_retiring()) return Verdict::wait;

  Region* region = newest();
  if (region == nullptr || region->state == State::closed) return open_next(need);
  if (region->state == State::open && fits(*region, need) &&
      make_room(used_bytes() + index_growth(*region, need.cells)) == Verdict::wait) {
    return Verdict::wait;
  }
  // Shortening a file waits for its writes, which would leave the disk idle. A short hole stays, so
  // the next region opens while those writes go on.
  if (region->data_bytes - region->data_end <= region->data_bytes / 32) {
    region->state = State::closed;
    return open_next(need);
  }
  close(*region);
  return Verdict::wait;
}

Space::Verdict Space::open_next(const Need& need) {
  if (make_spare()) return Verdict::wait;
  if (!is_measured_) {
    io_.submit(MeasureFreeSpace{});
    return Verdict::wait;
  }
  const std::uint64_t index_bytes = index_bytes_for(need.cells);
  std::uint64_t data_bytes = std::max(region_data_bytes(limit_bytes_), need.data_bytes);
  // More parts of this size are likely to follow, and then leave no hole that has to be cut off.
  if (need.data_bytes != 0) data_bytes -= data_bytes % need.data_bytes;
  if (!can_hold(limit_bytes_, data_bytes)) {
    is_measured_ = false;
    error_ = ENOSPC;
    return region_data_bytes(limit_bytes_) == 0 ? Verdict::failed : Verdict::too_large;
  }

  Region* last = newest();
  const bool reopens = may_reopen_ && !spare_.file && last != nullptr && !last->is_rolled_back &&
                       last->format == Format::current &&
                       last->data_end + need.data_bytes <= data_bytes;
  const std::uint64_t total_bytes =
      used_bytes() - (reopens ? last->data_bytes : spare_.size_bytes) + data_bytes + index_bytes;
  if (total_bytes > limit_bytes_ || catalog_.regions.size() >= max_regions) {
    const Verdict verdict = make_room(total_bytes);
    is_measured_ = verdict == Verdict::wait;
    wants_spare_ =
        verdict == Verdict::wait && !reopens && !spare_.file && is_worth_reusing(*retiring_);
    return verdict;
  }
  may_reopen_ = false;
  is_measured_ = false;
  if (reopens) {
    last->data_bytes = data_bytes;
    io_.submit(ResizeRegion{last->number, last->data_file, data_bytes, true});
  } else {
    io_.submit(CreateRegion{next_number_, data_bytes, spare_});
  }
  return Verdict::wait;
}

/// A region without records goes first, so that failing writes do not push good records out.
Region* Space::choose_victim(std::uint64_t total_bytes) const {
  Region* oldest = nullptr;
  for (auto& [number, region] : catalog_.regions) {
    if (region.state != State::closed) continue;
    if (region.records == 0 && region.ios_in_flight == 0) return &region;
    if (oldest == nullptr || region.turn < oldest->turn) oldest = &region;
  }
  const bool may_shrink = catalog_.regions.size() >= least_regions_to_shrink;
  return may_shrink || total_bytes > capacity_bytes_ ? oldest : nullptr;
}

/// What `open_next` would retire for one more region like the newest, if that has records.
Region* Space::victim_with_records() const {
  const Region* last = newest();
  if (last == nullptr) return nullptr;
  // Each of the two will have a page of index at least.
  const std::uint64_t index_bytes = (last->index_bytes == 0 ? 2 : 1) * page_bytes;
  const std::uint64_t total_bytes = used_bytes() - spare_.size_bytes + index_bytes +
                                    std::max(region_data_bytes(limit_bytes_), last->data_bytes);
  if (total_bytes <= limit_bytes_ && catalog_.regions.size() < max_regions) return nullptr;
  Region* victim = choose_victim(total_bytes);
  return victim != nullptr && victim->records != 0 ? victim : nullptr;
}

bool Space::is_full() const {
  return drops_records_ && (open_region() == nullptr || victim_with_records() != nullptr);
}

Region* Space::next_victim() const {
  return open_region() == nullptr ? nullptr : victim_with_records();
}

Space::Verdict Space::make_room(std::uint64_t total_bytes) {
  retiring_ = choose_victim(total_bytes);
  if (retiring_ == nullptr) {
    error_ = ENOSPC;
    return Verdict::failed;
  }
  retiring_->state = State::retiring;
  drops_records_ = retiring_->records != 0;
  return Verdict::wait;
}

void Space::close(Region& region) {
  region.state = State::full;
  io_.submit(ResizeRegion{region.number, region.data_file, region.data_end});
}

void Space::finished(const ResizeRegion& done) {
  Region& region = catalog_.regions.at(done.number);
  if (done.reopens) {
    region.state = done.error == 0 ? State::open : State::full;
    return;
  }
  region.state = State::closed;
  if (done.error == 0) {
    region.data_bytes = region.data_end;
  } else {
    io_.report("shorten a file", done.error);
  }
}

/// A sixteenth of the space that the tier could take is left to other programs.
void Space::finished(const MeasureFreeSpace& done) {
  const bool is_full = std::exchange(is_disk_full_, false);
  const std::uint64_t available_bytes =
      used_bytes() + (is_full ? 0 : std::min(done.free_bytes, UINT64_MAX / 2));
  limit_bytes_ = std::min(capacity_bytes_, available_bytes - available_bytes / 16);
  is_measured_ = true;
}

void Space::finished(const CreateRegion& done) {
  next_number_ = done.number + 1;
  if (!done.is_spare_left) spare_ = {};
  catalog_.folder_needs_sync = true;
  if (done.error != 0) {
    is_disk_full_ = is_out_of_space(done.error);
    fail("create a file", done.error);
    return;
  }
  Region& region = catalog_.regions[done.number];
  region.number = done.number;
  region.state = State::open;
  region.index_file = done.index_file;
  region.data_file = done.data_file;
  region.data_bytes = done.data_bytes;
  region.turn = next_turn_++;
  drops_records_ = is_full();
}

/// Starts to retire a region that removals have emptied, if there is one and no spare. That costs
/// no record, and overwriting a file's blocks is faster than filling new ones.
bool Space::make_spare() {
  if (spare_.file) return false;
  for (auto& [number, region] : catalog_.regions) {
    const bool is_empty = region.records == 0 && region.ios_in_flight == 0;
    if (region.state != State::closed || !is_empty || !is_worth_reusing(region)) continue;
    retiring_ = &region;
    region.state = State::retiring;
    wants_spare_ = true;
    return true;
  }
  return false;
}

/// Does what costs no record and no room ahead of the next write, which then need not wait for it.
void Space::prepare_next() {
  if (is_closing_ || has_failed_ || is_retiring() || make_spare() || !spare_.file) return;
  const std::uint64_t total_bytes =
      used_bytes() - spare_.size_bytes + region_data_bytes(limit_bytes_) + page_bytes;
  const bool is_free = total_bytes <= limit_bytes_ && catalog_.regions.size() < max_regions;
  if (is_free && (newest() == nullptr || newest()->state == State::closed)) open_next({0, 1});
}

bool Space::advance() {
  if (io_.has_task()) return false;
  for (auto& [number, region] : catalog_.regions) {
    if (retiring_ != nullptr || region.needs_evacuation || !region.must_retire) continue;
    region.must_retire = false;
    retiring_ = &region;
    region.state = State::retiring;
  }
  if (retiring_ == nullptr) prepare_next();
  if (retiring_ == nullptr) return false;

  const std::uint64_t end =
      std::min<std::uint64_t>(retiring_->cells.size(), std::uint64_t{retired_cells_} + batch_items);
  for (; retired_cells_ < end; ++retired_cells_) {
    catalog_.discard(*retiring_, retired_cells_,
                     retiring_->is_suspect ? Catalog::Cause::failed_write : Catalog::Cause::age);
  }
  if (end < retiring_->cells.size()) return true;
  if (retiring_->ios_in_flight == 0) {
    io_.submit(DeleteRegion{retiring_->number, retiring_->index_file, retiring_->data_file,
                            std::exchange(wants_spare_, false), retiring_->format});
  }
  return false;
}

void Space::finished(const DeleteRegion& done) {
  Region& region = *std::exchange(retiring_, nullptr);
  retired_cells_ = 0;
  catalog_.folder_needs_sync = true;
  if (done.error == 0) {
    if (done.keeps_data)
      spare_ = {region.number, region.data_file, region.data_bytes, region.format};
    catalog_.regions.erase(done.number);
    return;
  }
  // The region stays, without records, so it is the next to be retired.
  region.state = State::closed;
  region.cells.resize(0);
  region.written_cells = region.synced_cells = 0;
  region.is_rolled_back = true;
  fail("delete a file", done.error);
}

void Space::fail(const char* action, Errno error) {
  io_.report(action, error);
  error_ = error;
  has_failed_ = true;
}

}  // namespace kvactor::core::disk
