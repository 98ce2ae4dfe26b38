#include "core/disk/reader.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core::disk {
namespace {

constexpr std::size_t max_reads = 64;

}  // namespace

Reader::Reader(Inventory& inventory, Catalog& catalog, Io& io, Hooks hooks)
    : inventory_(inventory),
      catalog_(catalog),
      io_(io),
      hooks_(std::move(hooks)),
      share_bytes_(std::min(inventory.pool().geometry().data_bytes() / 8, max_reading_bytes)) {}

bool Reader::is_saturated() const {
  return transfers_ >= max_reads || (transfers_ != 0 && reading_bytes_ >= share_bytes_);
}

EntryId Reader::entry_for(Position position) const {
  const auto found = reads_.find(position);
  return found == reads_.end() ? no_entry : found->second.entry;
}

Batch::Member Reader::member_for(Position position, EntryId entry) {
  Batch::Member member(inventory_, entry, catalog_.cell_at(position).offset);
  member.tag = position;
  // The part's size counts, whatever the record says.
  Checksums checksums = catalog_.checksums_at(position);
  checksums.resize(member.checksums.size());
  member.checksums = std::move(checksums);
  return member;
}

void Reader::start(std::span<const Order> orders) {
  std::shared_ptr<Batch> batch;
  for (const Order& order : orders) {
    reads_[order.position] = {order.entry, {order.waiter}};
    Batch::Member member = member_for(order.position, order.entry);
    reading_bytes_ += member.size_bytes;
    if (batch && (region_of(batch->members.front().tag) != region_of(order.position) ||
                  !batch->accepts(member.offset, member.size_bytes))) {
      submit(std::exchange(batch, nullptr));
    }
    if (!batch) batch = std::make_shared<Batch>(Access::read);
    batch->members.push_back(std::move(member));
  }
  if (batch) submit(std::move(batch));
}

void Reader::submit(std::shared_ptr<Batch> batch) {
  Region& region = catalog_.region_at(batch->members.front().tag);
  ++region.transfers;
  ++transfers_;
  io_.start(Batch::transfer(batch, region.data_file),
            [this, &region, batch](Errno error) { arrived(region, *batch, error); });
}

void Reader::arrived(Region& region, Batch& batch, Errno error) {
  --region.transfers;
  --transfers_;
  const bool has_failed = error != 0 && error != end_of_file;
  if (has_failed) io_.report("read a block", error);
  const auto read_alone = [this](Batch::Member member) {
    auto alone = std::make_shared<Batch>(Access::read);
    alone->members.push_back(std::move(member));
    submit(std::move(alone));
  };

  for (Batch::Member& member : batch.members) {
    const Inventory::Entry& entry = inventory_[member.entry];
    if (catalog_.find(entry.cache, entry.key, entry.part) != member.tag) {
      conclude(member, region.state == Region::State::retiring ? Code::miss : Code::voided);
    } else if (member.is_intact) {
      io_.counters().disk_read_bytes.add(member.size_bytes);
      conclude(member, store(member.tag, member.entry));
    } else if (has_failed && batch.members.size() > 1) {
      // A bad sector costs only the record that is on it.
      read_alone(std::move(member));
    } else {
      if (!has_failed) io_.report_damage();
      catalog_.discard(member.tag);
      const Position older = catalog_.find(entry.cache, entry.key, entry.part);
      if (older == nowhere || reads_.contains(older)) {
        conclude(member, has_failed ? Code::file_io_error : Code::checksum_mismatch);
        continue;
      }
      Read read = std::move(reads_.extract(member.tag).mapped());
      reads_.emplace(older, std::move(read));
      read_alone(member_for(older, member.entry));
    }
  }
}

Code Reader::store(Position position, EntryId id) {
  const Inventory::Entry& entry = inventory_[id];
  if (inventory_.find(entry.cache, entry.key, entry.part) != no_entry) return Code::miss;
  if (!inventory_.store(id, catalog_.cell_at(position).write)) return Code::out_of_resources;
  hooks_.stored(id);
  return Code::ok;
}

void Reader::conclude(const Batch::Member& member, Code code) {
  const auto read = reads_.extract(member.tag);
  reading_bytes_ -= member.size_bytes;
  for (const Waiter& waiter : read.mapped().waiters) hooks_.ended(waiter, code);
  inventory_.unpin(member.entry);
}

}  // namespace kvactor::core::disk
