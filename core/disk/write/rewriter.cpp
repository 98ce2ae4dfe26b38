#include "core/disk/write/rewriter.hpp"

#include <algorithm>
#include <cerrno>
#include <new>
#include <utility>

#include "core/model/limits.hpp"

namespace kvactor::core::disk {
namespace {

/// A victim is reviewed in at least this many steps, so that late uses still count.
constexpr std::uint32_t least_reviews = 16;
constexpr std::uint32_t cells_per_review = 2048;
constexpr std::uint32_t sampled_cells = 512;
constexpr std::size_t max_reads = 16;

Item item_of(const Cell& cell) {
  return {cell.key, cell.part};
}

}  // namespace

bool Rewriter::advance() {
  add_records();
  follow_space();
  const bool is_awaited = space_.take_demand();
  const bool has_reviewed = job_ && is_awaited && review();
  while (job_ && is_idle() && !job_->kept.empty()) start_reads();
  if (is_idle()) memory_ = nullptr;

  if (!job_ || (has_copied_all() && is_synced())) {
    space_.set_aside(std::nullopt);
    return is_awaited;
  }
  space_.set_aside(job_->unreviewed + job_->kept_need);
  return has_reviewed;
}

/// Ends the job if its regions have changed, and begins the next.
void Rewriter::follow_space() {
  const Region* open = space_.open_region();
  if (open != nullptr && std::exchange(last_open_region_, open->number) != open->number) {
    policy_.record_turn(space_.turn_bytes());
  }
  Region* victim = is_stopped_ ? nullptr : space_.next_victim();
  if (job_ && victim != nullptr && job_->victim == victim->number && job_->target == open->number) {
    return;
  }
  job_.reset();
  if (victim == nullptr) return;

  // Copying most of a region would gain little room, so such a region stays for another lap.
  for (std::size_t left = catalog_.regions.size(); is_mostly_kept(*victim); --left) {
    if (left == 1) {
      // That is so for every region, and new parts must still find room.
      job_.emplace(Job{victim->number, open->number, victim->cells.size(), {}});
      return;
    }
    space_.pass_over(*victim);
    policy_.record_turn(space_.turn_bytes());
    victim = space_.next_victim();
    if (victim == nullptr) return;
  }
  job_.emplace(Job{victim->number, open->number, 0, {victim->data_end, victim->cells.size()}});
}

bool Rewriter::is_mostly_kept(const Region& region) const {
  const std::uint64_t cells = region.cells.size();
  const std::uint64_t samples = std::min<std::uint64_t>(cells, sampled_cells);
  std::uint64_t parts = 0;
  std::uint64_t kept = 0;
  for (std::uint64_t sample = 0; sample < samples; ++sample) {
    const auto index = static_cast<std::uint32_t>(sample * cells / samples);
    const Cell& cell = region.cells[index];
    // An erased cell counts as a part that is not kept, and a note or a text not at all.
    if (cell.seal != 0 && cell.size_bytes == 0) continue;
    ++parts;
    const std::optional<CacheId> cache = catalog_.cache_served_by(region, index - cell.ordinal);
    if (cache && policy_.should_keep(*cache, item_of(cell))) ++kept;
  }
  return 4 * kept > 3 * parts;
}

/// Nothing once the record has been removed, dropped or replaced, or its cache reset or closed.
std::optional<CacheId> Rewriter::cache_served_at(Position position) const {
  const auto found = catalog_.regions.find(region_of(position));
  const auto cell = static_cast<std::uint32_t>(position % max_region_cells);
  if (found == catalog_.regions.end() || cell >= found->second.cells.size()) return std::nullopt;
  return catalog_.cache_served_by(found->second, cell);
}

bool Rewriter::has_copied_all() const {
  return job_->unreviewed.cells == 0 && job_->kept.empty() && is_idle();
}

bool Rewriter::is_synced() const {
  const auto target = catalog_.regions.find(job_->target);
  return target == catalog_.regions.end() || target->second.is_rolled_back ||
         target->second.synced_cells >= job_->copied_cells;
}

/// Asks the policy about the victim's next records. Returns false if it cannot go on for now.
bool Rewriter::review() {
  Job& job = *job_;
  if (job.unreviewed.cells == 0 || job.kept.size() >= batch_items) return false;
  const Region& victim = catalog_.regions.at(job.victim);
  const std::uint32_t step = std::min(victim.cells.size() / least_reviews + 1, cells_per_review);
  const std::uint32_t end = std::min(victim.cells.size(), job.next_cell + step);
  for (; job.next_cell < end; ++job.next_cell) {
    const Cell& cell = victim.cells[job.next_cell];
    if (!cell.starts_record()) continue;
    const Space::Need need{padded_bytes(cell.size_bytes), cells_for(cell.size_bytes)};
    job.unreviewed.data_bytes -= std::min(job.unreviewed.data_bytes, need.data_bytes);
    const std::optional<CacheId> cache = catalog_.cache_served_by(victim, job.next_cell);
    if (!cache) continue;
    if (policy_.should_keep(*cache, item_of(cell))) {
      job.kept.push_back({position_of(job.victim, job.next_cell), need});
      job.kept_need = job.kept_need + need;
    } else {
      policy_.record_drop(*cache, item_of(cell));
    }
  }
  job.unreviewed.cells = victim.cells.size() - end;
  if (job.unreviewed.cells == 0) job.unreviewed.data_bytes = 0;
  return true;
}

/// Starts a batch. It passes over the records that have gone, or for which there is no memory.
void Rewriter::start_reads() {
  Job& job = *job_;
  Region& victim = catalog_.regions.at(job.victim);
  std::span<std::byte> room;
  std::shared_ptr<PartIo> io;
  for (; job.being_read < job.kept.size(); ++job.being_read) {
    const auto& [position, need] = job.kept[job.being_read];
    if (!cache_served_at(position)) continue;
    const std::uint64_t size_bytes = round_up(need.data_bytes, page_bytes);
    if (!io) room = buffer_for(size_bytes);
    if (size_bytes > room.size()) {
      if (io) break;
      continue;
    }
    PartIo::Member member(position, room.first(size_bytes), catalog_.descriptor_at(position),
                          catalog_.cell_at(position).offset);
    if (io && !io->accepts(member)) {
      if (ios_in_flight_ + 1 == max_reads) break;
      submit(std::exchange(io, nullptr), victim);
    }
    if (!io) io = std::make_shared<PartIo>(Access::read);
    io->members.push_back(std::move(member));
    room = room.subspan(size_bytes);
  }
  io ? submit(std::move(io), victim) : start_writes();
}

/// Returns at least this many bytes of aligned pages, or none if there is no memory for them.
std::span<std::byte> Rewriter::buffer_for(std::uint64_t size_bytes) {
  if (memory_ && buffer_.size() >= size_bytes) return buffer_;
  size_bytes = std::max(size_bytes, batch_bytes);
  memory_.reset(new (std::nothrow) std::byte[size_bytes + page_bytes]);
  if (!memory_) return {};
  const auto address = reinterpret_cast<std::uintptr_t>(memory_.get());
  return buffer_ = {memory_.get() + (round_up(address, page_bytes) - address), size_bytes};
}

void Rewriter::submit(std::shared_ptr<PartIo> io, Region& region) {
  io_region_ = &region;
  ++region.ios_in_flight;
  ++ios_in_flight_;
  io->own_memory = memory_;
  io->prepare(region.data_file);
  io_.submit(std::move(io));
}

// A record that cannot be copied stays where it is, and goes with its region.
void Rewriter::finished(PartIo& io) {
  --io_region_->ios_in_flight;
  --ios_in_flight_;
  io.request().access == Access::read ? finish_read(io) : finish_write(io);
}

void Rewriter::finish_read(PartIo& io) {
  const bool has_failed = io.error() != 0 && io.error() != end_of_file;
  if (has_failed) io_.report("read a block", io.error());
  for (PartIo::Member& member : io.members) {
    if (member.is_intact) {
      io_.counters().disk_read_bytes.add(member.descriptor.size_bytes);
      arrived_.push_back(std::move(member));
    } else if (!has_failed && cache_served_at(member.id)) {
      io_.report_damage();
    }
  }
  if (is_idle()) start_writes();
}

void Rewriter::start_writes() {
  std::vector<PartIo::Member> members = std::exchange(arrived_, {});
  // The batch may be from an earlier job.
  if (!job_ || job_->being_read == 0) return;
  for (; job_->being_read != 0; --job_->being_read, job_->kept.pop_front()) {
    job_->kept_need = job_->kept_need - job_->kept.front().need;
  }
  std::erase_if(members, [this](const auto& member) { return !cache_served_at(member.id); });
  std::ranges::sort(members, {}, &PartIo::Member::id);
  for (std::span rest(members); !rest.empty();) {
    rest = rest.subspan(std::max<std::size_t>(start_write(rest), 1));
  }
}

/// Writes as many of the leading members as one I/O and the open region take, and returns how many.
std::size_t Rewriter::start_write(std::span<PartIo::Member> members) {
  const std::optional<CacheId> cache = cache_served_at(members.front().id);
  if (!cache) return 0;
  auto io = std::make_shared<PartIo>(Access::write);
  const std::uint32_t text_cells = catalog_.missing_text_cells(*cache);
  Space::Need need{0, text_cells};
  for (PartIo::Member& member : members) {
    member.offset = io->end();
    const std::uint64_t size_bytes = member.descriptor.size_bytes;
    const Space::Need with_it{round_up(io->end() + padded_bytes(size_bytes), page_bytes),
                              need.cells + cells_for(size_bytes)};
    if (cache_served_at(member.id) != cache || !io->accepts(member) ||
        !space_.has_room_with_set_aside(with_it)) {
      break;
    }
    need = with_it;
    io->members.push_back(std::move(member));
  }
  const std::size_t count = io->members.size();
  if (count == 0) return 0;
  Region& region = space_.reserve(need);
  region.reserved_cells -= text_cells;
  catalog_.add_text(*cache);
  for (PartIo::Member& member : io->members) member.offset += region.data_end - need.data_bytes;
  submit(std::move(io), region);
  return count;
}

void Rewriter::finish_write(PartIo& io) {
  const Errno error = io.error();
  if (error != 0) io_.report("write a block", error);
  if (is_out_of_space(error) || error == EFBIG) space_.stop_filling(*io_region_, error);
  for (PartIo::Member& member : io.members) {
    if (error != 0) {
      io_region_->reserved_cells -= cells_for(member.descriptor.size_bytes);
      continue;
    }
    ++io_region_->ios_in_flight;
    written_.push_back(std::move(member));
  }
}

/// A copy gets a record only if its original is still served, so nothing that was removed returns.
/// It waits while a load reads the original, since the reader knows that part by its position.
void Rewriter::add_records() {
  std::erase_if(written_, [this](const PartIo::Member& member) {
    if (reader_.entry_for(member.id) != no_entry) return false;
    Region& region = *io_region_;
    --region.ios_in_flight;
    region.reserved_cells -= cells_for(member.descriptor.size_bytes);
    const std::optional<CacheId> cache = cache_served_at(member.id);
    if (cache && !region.is_rolled_back && region.state != Region::State::retiring &&
        catalog_.append(region, *cache, item_of(catalog_.cell_at(member.id)), member.offset,
                        member.descriptor)) {
      io_.counters().parts_rewritten.add(1);
      io_.counters().disk_written_bytes.add(member.descriptor.size_bytes);
      if (job_ && job_->target == region.number) job_->copied_cells = region.cells.size();
    }
    return true;
  });
}

}  // namespace kvactor::core::disk
