#include "core/disk/reader.hpp"

#include <utility>

namespace kvactor::core::disk {
namespace {

constexpr std::size_t max_reads_in_flight = 64;

}  // namespace

Reader::Reader(Pool& pool, Catalog& catalog, Io& io, std::uint64_t share_bytes, Hooks hooks)
    : inventory_(pool.inventory()),
      catalog_(catalog),
      io_(io),
      hooks_(std::move(hooks)),
      share_(share_bytes) {}

bool Reader::is_saturated() const {
  return ios_in_flight_ >= max_reads_in_flight || (ios_in_flight_ != 0 && share_.is_full());
}

EntryId Reader::entry_for(Position position) const {
  const auto found = reads_.find(position);
  return found == reads_.end() ? no_entry : found->second.entry;
}

void Reader::add(Position position, EntryId entry) {
  Read& read = reads_[position];
  read.entry = entry;
  read.share = share_.reserve(inventory_.slots_bytes(entry));
  gather(position, entry);
}

void Reader::gather(Position position, EntryId entry) {
  PartDescriptor descriptor = catalog_.descriptor_at(position);
  // The slots are for the size that the cache declares, so a record's own size is not trusted.
  descriptor.size_bytes = inventory_.part_bytes(entry);
  descriptor.checksums.resize(descriptor.pieces());
  PartIo::Member member(position, inventory_, entry, std::move(descriptor),
                        catalog_.cell_at(position).offset);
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
  for (auto& [position, read] : reads_) {
    for (const Waiter& waiter : std::exchange(read.waiters, {})) hooks_.ended(waiter, Code::miss);
  }
}

void Reader::finished(PartIo& io) {
  Region& region = catalog_.region_at(io.members.front().id);
  --region.ios_in_flight;
  --ios_in_flight_;
  const bool has_failed = io.error() != 0 && io.error() != end_of_file;
  if (has_failed) io_.report("read a block", io.error());

  for (PartIo::Member& member : io.members) {
    const Inventory::Entry& entry = inventory_[member.entry];
    if (has_given_up_ || catalog_.find(entry.cache, entry.key, entry.part) != member.id) {
      // The record was dropped or removed during the read.
      end_read(member, region.state == Region::State::retiring ? Code::miss : Code::voided);
    } else if (member.is_intact) {
      io_.counters().disk_read_bytes.add(member.descriptor.size_bytes);
      end_read(member, store(member));
    } else if (has_failed && io.members.size() > 1) {
      // Each record is read again by itself, so that a bad sector costs only the one that is on it.
      gather(member.id, member.entry);
      submit();
    } else {
      if (!has_failed) io_.report_damage();
      catalog_.discard(member.id);
      // The disk may have an older copy of the same write.
      const Position older = catalog_.find(entry.cache, entry.key, entry.part);
      if (older == nowhere || reads_.contains(older)) {
        end_read(member, has_failed ? Code::file_io_error : Code::checksum_mismatch);
        continue;
      }
      Read read = std::move(reads_.extract(member.id).mapped());
      reads_.emplace(older, std::move(read));
      gather(older, member.entry);
      submit();
    }
  }
}

Code Reader::store(PartIo::Member& member) {
  const Inventory::Entry& entry = inventory_[member.entry];
  if (inventory_.find(entry.cache, entry.key, entry.part) != no_entry) return Code::miss;
  inventory_.origin(member.entry) = member.descriptor.origin();
  if (!inventory_.store(member.entry, member.descriptor.owner)) return Code::out_of_resources;
  inventory_.keep_checksums(member.entry, std::move(member.descriptor.checksums));
  hooks_.stored(member.entry);
  return Code::ok;
}

void Reader::end_read(const PartIo::Member& member, Code code) {
  const auto read = reads_.extract(member.id);
  for (const Waiter& waiter : read.mapped().waiters) hooks_.ended(waiter, code);
  inventory_.unpin(member.entry);
}

}  // namespace kvactor::core::disk
