#include "core/disk/write/spiller.hpp"

#include <cerrno>
#include <memory>
#include <utility>

namespace kvactor::core::disk {
namespace {

/// A list is purged of evicted parts when it has twice as many as the pool, plus this.
constexpr std::size_t slack_parts = 1024;

}  // namespace

Spiller::Spiller(Pool& pool, const Disks& disks, Counters& counters)
    : inventory_(pool.inventory()),
      counters_(counters),
      placer_(disks, pool.budget().spills_bytes()),
      share_(pool.budget().spills_bytes()),
      max_protected_(Budget::spills_parts(pool.max_blocks())) {}

void Spiller::forget(EntryId id) {
  if (id >= sequences_.size()) sequences_.resize(std::size_t{id} + 1);
  sequences_[id] = 0;
}

bool Spiller::is_queued(EntryId id) const {
  return is_unwritten(id) && sequences_[id] != failed;
}

bool Spiller::is_live(const Spill& spill) const {
  return sequences_[spill.entry] == spill.sequence && inventory_.is_current(spill.entry);
}

void Spiller::enqueue(EntryId id) {
  if (is_queued(id)) return;
  if (unprotected_.size() > 2 * inventory_.entries() + slack_parts) {
    std::erase_if(unprotected_, [this](const Spill& spill) { return !is_live(spill); });
  }
  sequences_[id] = ++last_sequence_;
  unprotected_.push_back({last_sequence_, id});
  protect_queued();
}

void Spiller::mark_failed(EntryId id, Errno error) {
  if (is_queued(id)) return;
  forget(id);
  fail({0, id}, error);
}

void Spiller::fail(const Spill& spill, Errno error) {
  if (!is_live(spill)) return;
  if (!failure_ || spill.sequence < failure_->sequence) failure_ = {spill.sequence, error};
  counters_.spills_failed.add(1);
  sequences_[spill.entry] = failed;
  if (failed_entries_.size() > 2 * inventory_.entries() + slack_parts) {
    failed_entries_.clear();
    for (EntryId each = 0; each < sequences_.size(); ++each) {
      if (sequences_[each] == failed && inventory_.is_current(each))
        failed_entries_.push_back(each);
    }
  } else {
    failed_entries_.push_back(spill.entry);
  }
}

void Spiller::retry_failed() {
  for (const EntryId id : std::exchange(failed_entries_, {})) {
    if (sequences_[id] == failed && inventory_.is_current(id)) enqueue(id);
  }
}

/// Protects queued parts from eviction, oldest first, up to the spill budget. The first is
/// protected even if it exceeds the budget.
void Spiller::protect_queued() {
  for (; !unprotected_.empty(); unprotected_.pop_front()) {
    const Spill& next = unprotected_.front();
    if (!is_live(next)) continue;
    const std::uint64_t size_bytes = inventory_.slots_bytes(next.entry);
    if (is_busy() &&
        (share_.reservations() >= max_protected_ || !share_.has_room(size_bytes + late_bytes_))) {
      return;
    }
    ready_.emplace_hint(ready_.end(), next.sequence,
                        ProtectedSpill{next, share_.reserve(size_bytes)});
    last_protected_ = next.sequence;
  }
}

bool Spiller::has_finished(Sequence sequence) const {
  return (writing_.empty() || writing_.begin()->first > sequence) &&
         (ready_.empty() || ready_.begin()->first > sequence) &&
         (unprotected_.empty() || unprotected_.front().sequence > sequence);
}

void Spiller::advance() {
  do {
    protect_queued();
  } while (!ready_.empty() && start_next());
}

void Spiller::stop() {
  unprotected_.clear();
  ready_.clear();
}

/// Writes, fails or drops the oldest ready spill. Returns false if no more can start for now.
bool Spiller::start_next() {
  const Spill& first = ready_.begin()->second;
  if (is_live(first)) {
    const std::uint64_t size_bytes = inventory_.part_bytes(first.entry);
    const auto [verdict, disk, error] = placer_.choose(
        inventory_[first.entry].cache, {round_up(size_bytes, page_bytes), cells_for(size_bytes)});
    if (verdict == Space::Verdict::wait) return false;
    if (verdict == Space::Verdict::granted) {
      start_write(*disk);
      return true;
    }
    if (verdict == Space::Verdict::failed) {
      for (const auto& [sequence, spill] : ready_) fail(spill, error);
      for (const Spill& spill : unprotected_) fail(spill, error);
      stop();
      return false;
    }
    fail(first, error);
  }
  ready_.erase(ready_.begin());
  return true;
}

/// Writes as many of the oldest ready spills as one I/O takes. Requires room for the first.
void Spiller::start_write(Disk& disk) {
  Write& write = writing_[ready_.begin()->first];
  auto io = std::make_shared<PartIo>(Access::write);
  const CacheId cache = inventory_[ready_.begin()->second.entry].cache;
  const std::uint32_t text_cells = disk.catalog().missing_text_cells(cache);
  Space::Need need{0, text_cells};
  for (; !ready_.empty(); ready_.erase(ready_.begin())) {
    ProtectedSpill& spill = ready_.begin()->second;
    if (!is_live(spill)) break;
    const CacheId its_cache = inventory_[spill.entry].cache;
    if (its_cache != cache && disk.catalog().missing_text_cells(its_cache) != 0) break;
    PartIo::Member member(spill.sequence, inventory_, spill.entry,
                          inventory_.descriptor(spill.entry), io->end());
    const std::uint64_t size_bytes = member.descriptor.size_bytes;
    const Space::Need with_it{round_up(io->end() + padded_bytes(size_bytes), page_bytes),
                              need.cells + cells_for(size_bytes)};
    if (!io->accepts(member) || !disk.space().has_room(with_it)) break;
    if (need.data_bytes != 0 && with_it.data_bytes > placer_.allowance_bytes(disk)) break;
    need = with_it;
    inventory_.pin(spill.entry);
    io->members.push_back(std::move(member));
    write.spills.push_back(std::move(spill));
  }
  Region& region = disk.space().reserve(need);
  region.reserved_cells -= text_cells;
  disk.catalog().add_text(cache);
  write.disk = &disk;
  write.region = &region;
  write.size_bytes = need.data_bytes;
  placer_.started(disk, write.size_bytes);
  for (PartIo::Member& member : io->members) member.offset += region.data_end - need.data_bytes;
  ++region.ios_in_flight;
  io->prepare(region.data_file);
  disk.io().submit(std::move(io));
}

void Spiller::finished(Disk& disk, PartIo& io) {
  Write write = std::move(writing_.extract(io.members.front().id).mapped());
  Region& region = *write.region;
  --region.ios_in_flight;
  placer_.ended(disk, write.size_bytes);
  const Errno error = io.error();
  if (error != 0) disk.io().report("write a block", error);
  if (is_out_of_space(error) || error == EFBIG) disk.space().stop_filling(region, error);
  for (std::size_t i = 0; i < write.spills.size(); ++i) {
    finish_spill(write, std::move(write.spills[i]), io.members[i], error);
  }
  // The next parts are protected at once, before any save can evict them.
  protect_queued();
}

void Spiller::take_back(const Disk& disk) {
  for (auto next = writing_.begin(); next != writing_.end();) {
    auto& [first, write] = *next;
    if (write.disk != &disk) {
      ++next;
      continue;
    }
    late_bytes_ += late_writes_[{&disk, first}] = write.size_bytes;
    for (ProtectedSpill& spill : write.spills) {
      const Sequence sequence = spill.sequence;
      ready_.emplace(sequence, std::move(spill));
    }
    next = writing_.erase(next);
  }
}

void Spiller::finished_late(const Disk& disk, PartIo& io) {
  const std::uint64_t size_bytes = late_writes_.extract({&disk, io.members.front().id}).mapped();
  late_bytes_ -= size_bytes;
  placer_.ended(disk, size_bytes);
  for (const PartIo::Member& member : io.members) inventory_.unpin(member.entry);
}

void Spiller::finish_spill(const Write& write, ProtectedSpill spill, PartIo::Member& member,
                           Errno error) {
  Region& region = *write.region;
  const Inventory::Entry& entry = inventory_[member.entry];
  const PartDescriptor& descriptor = member.descriptor;
  region.reserved_cells -= cells_for(descriptor.size_bytes);
  const bool takes_records = !region.is_rolled_back && region.state != Region::State::retiring;
  if (!is_live(spill)) {
    // The part was removed during the write, so it gets no record.
  } else if (error != 0 && ++spill.failures == attempts) {
    fail(spill, error);
  } else if (error != 0 || !takes_records) {
    ready_.emplace(member.id, std::move(spill));
  } else if (write.disk->catalog().append(region, entry.cache, {entry.key, entry.part},
                                          member.offset, descriptor)) {
    forget(member.entry);
    counters_.spills_written.add(1);
    counters_.disk_written_bytes.add(descriptor.size_bytes);
  } else {
    fail(spill, ENOMEM);
  }
  inventory_.keep_checksums(member.entry, std::move(member.descriptor.checksums));
  inventory_.unpin(member.entry);
}

}  // namespace kvactor::core::disk
