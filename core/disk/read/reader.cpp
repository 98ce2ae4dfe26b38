#include "core/disk/read/reader.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace kvactor::core::disk {
namespace {

constexpr std::size_t max_reads_in_flight = 64;

}  // namespace

Reader::Reader(Pool& pool, Catalog& catalog, Io& io, std::size_t disks, Hooks hooks)
    : inventory_(pool.inventory()),
      catalog_(catalog),
      io_(io),
      hooks_(std::move(hooks)),
      slots_(pool.budget().read_slots_bytes(disks)),
      depth_(pool.budget().reads_bytes(disks)) {}

bool Reader::is_saturated() const {
  return ios_in_flight_ >= max_reads_in_flight ||
         (ios_in_flight_ != 0 && (slots_.is_full() || depth_.is_full()));
}

EntryId Reader::entry_for(Position position) const {
  const auto found = reads_.find(position);
  return found == reads_.end() ? no_entry : found->second.entry;
}

void Reader::add(Position position, EntryId entry, std::uint64_t wanted_bytes) {
  Read& read = reads_[position];
  read.entry = entry;
  read.wanted_bytes = wanted_bytes;
  unverified_bytes_ += inventory_.part_bytes(entry);
  gather(position, read);
}

void Reader::read_up_to(Position position, std::uint64_t wanted_bytes) {
  const auto found = reads_.find(position);
  if (found == reads_.end() || wanted_bytes <= found->second.wanted_bytes) return;
  Read& read = found->second;
  read.wanted_bytes = wanted_bytes;
  if (!read.is_paused()) return;
  const Code code = check_record(position, read);
  code == Code::ok ? gather(position, read) : end_read(position, code);
}

void Reader::leave(Position position, std::uint64_t fetch) {
  const auto found = reads_.find(position);
  if (found == reads_.end()) return;
  auto& waiters = found->second.waiters;
  const auto is_its = [fetch](const Waiter& waiter) { return waiter.fetch == fetch; };
  waiters.erase(std::remove_if(waiters.begin(), waiters.end(), is_its), waiters.end());
  if (waiters.empty() && found->second.is_paused()) end_read(position, Code::miss);
}

void Reader::gather(Position position, Read& read) {
  const std::uint64_t size_bytes = inventory_.part_bytes(read.entry);
  const std::uint64_t end = std::min(read.wanted_bytes, size_bytes);
  const std::uint64_t slots_bytes = inventory_.slots_bytes(read.entry);
  read.slots = slots_.reserve(slots_bytes);
  read.depth = depth_.reserve((end == size_bytes ? slots_bytes : end) - read.verified_bytes);

  PartDescriptor descriptor = catalog_.descriptor_at(position);
  // The slots are for the size that the cache declares, so a record's own size is not trusted.
  descriptor.size_bytes = size_bytes;
  descriptor.checksums.resize(descriptor.pieces());
  PartIo::Member member(position, inventory_, read.entry, std::move(descriptor),
                        catalog_.cell_at(position).offset);
  member.narrow(read.verified_bytes, end);
  if (gathered_ && (region_of(gathered_->members.front().id) != region_of(position) ||
                    !gathered_->accepts(member))) {
    submit();
  }
  if (!gathered_) gathered_ = std::make_shared<PartIo>(Access::read);
  gathered_->members.push_back(std::move(member));
}

void Reader::submit() {
  if (!gathered_) return;
  Region& region = catalog_.region_at(gathered_->members.front().id);
  ++region.ios_in_flight;
  ++ios_in_flight_;
  gathered_->prepare(region.data_file);
  io_.submit(std::exchange(gathered_, nullptr));
}

void Reader::give_up() {
  has_given_up_ = true;
  std::vector<Position> paused;
  for (auto& [position, read] : reads_) {
    const std::vector<Waiter> waiters(read.waiters.begin(), read.waiters.end());
    read.waiters.clear();
    for (const Waiter& waiter : waiters) hooks_.ended(waiter, Code::miss);
    if (read.is_paused()) paused.push_back(position);
  }
  for (const Position position : paused) end_read(position, Code::miss);
}

/// The record may have been dropped or removed since the read began.
Code Reader::check_record(Position position, const Read& read) const {
  const Inventory::Entry& entry = inventory_[read.entry];
  if (!has_given_up_ && catalog_.find(entry.cache, entry.key, entry.part) == position)
    return Code::ok;
  const auto region = catalog_.regions.find(region_of(position));
  const bool is_dropped =
      region == catalog_.regions.end() || region->second.state == Region::State::retiring;
  return is_dropped ? Code::miss : Code::voided;
}

void Reader::finished(PartIo& io) {
  Region& region = catalog_.region_at(io.members.front().id);
  --region.ios_in_flight;
  --ios_in_flight_;
  const bool has_failed = io.error() != 0 && io.error() != end_of_file;
  if (has_failed) io_.report("read a block", io.error());

  for (PartIo::Member& member : io.members) {
    Read& read = reads_.at(member.id);
    if (const Code code = check_record(member.id, read); code != Code::ok) {
      end_read(member.id, code);
    } else if (member.is_intact) {
      take(member, read);
    } else if (has_failed && io.members.size() > 1) {
      // Each record is read again by itself, so that a bad sector costs only the one that is on it.
      gather(member.id, read);
    } else {
      fall_back(member.id, has_failed);
    }
    submit();
  }
}

void Reader::take(PartIo::Member& member, Read& read) {
  const std::uint64_t size_bytes = member.descriptor.size_bytes;
  io_.counters().disk_read_bytes.add(size_bytes);
  unverified_bytes_ -= size_bytes;
  read.verified_bytes += size_bytes;
  if (read.verified_bytes == inventory_.part_bytes(read.entry)) {
    if (member.skipped_bytes != 0) member.descriptor = catalog_.descriptor_at(member.id);
    return end_read(member.id, store(read.entry, std::move(member.descriptor)));
  }
  for (const Waiter& waiter : read.waiters) hooks_.advanced(waiter, read.verified_bytes);
  if (read.wanted_bytes > read.verified_bytes) return gather(member.id, read);
  read.slots = {};
  read.depth = {};
  if (read.waiters.empty()) end_read(member.id, Code::miss);
}

/// Discards a bad record. The disk may have an older copy of the same write, of which only the
/// bytes that are still missing are read, since a load may be copying the others.
void Reader::fall_back(Position position, bool has_failed) {
  if (!has_failed) io_.report_damage();
  catalog_.discard(position);
  const Inventory::Entry& entry = inventory_[reads_.at(position).entry];
  const Position older = catalog_.find(entry.cache, entry.key, entry.part);
  if (older == nowhere || reads_.contains(older)) {
    return end_read(position, has_failed ? Code::file_io_error : Code::checksum_mismatch);
  }
  Read moved = std::move(reads_.extract(position).mapped());
  // Its waiters know it by the first position, so it must not pause.
  moved.wanted_bytes = whole_part;
  gather(older, reads_.emplace(older, std::move(moved)).first->second);
}

Code Reader::store(EntryId id, PartDescriptor descriptor) {
  const Inventory::Entry& entry = inventory_[id];
  if (inventory_.find(entry.cache, entry.key, entry.part) != no_entry) return Code::miss;
  inventory_.origin(id) = descriptor.origin();
  if (!inventory_.store(id, descriptor.owner)) return Code::out_of_resources;
  descriptor.checksums.resize(divide_up(inventory_.part_bytes(id), piece_bytes));
  inventory_.keep_checksums(id, std::move(descriptor.checksums));
  hooks_.stored(id);
  return Code::ok;
}

void Reader::end_read(Position position, Code code) {
  const auto node = reads_.extract(position);
  const Read& read = node.mapped();
  unverified_bytes_ -= inventory_.part_bytes(read.entry) - read.verified_bytes;
  for (const Waiter& waiter : read.waiters) hooks_.ended(waiter, code);
  inventory_.unpin(read.entry);
}

}  // namespace kvactor::core::disk
