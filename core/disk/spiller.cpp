#include "core/disk/spiller.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/limits.hpp"

namespace kvactor::core::disk {
namespace {

constexpr std::size_t max_writes_beside_reads = 2;
/// Lists are cleared of evicted parts when they are twice as long as the pool's, plus this.
constexpr std::size_t slack_parts = 1024;

}  // namespace

Spiller::Spiller(Inventory& inventory, Catalog& catalog, Space& space, Io& io)
    : inventory_(inventory),
      catalog_(catalog),
      space_(space),
      io_(io),
      share_bytes_(inventory.pool().geometry().data_bytes() / 4) {}

void Spiller::forget(EntryId id) {
  if (id >= tickets_.size()) tickets_.resize(std::size_t{id} + 1);
  tickets_[id] = 0;
}

bool Spiller::is_in_line(EntryId id) const {
  return is_owed(id) && tickets_[id] != aside;
}

bool Spiller::is_live(const Spill& spill) const {
  return tickets_[spill.entry] == spill.ticket && inventory_.is_current(spill.entry);
}

std::uint64_t Spiller::size_of(EntryId id) const {
  return inventory_.size_bytes(inventory_[id].cache, inventory_[id].part);
}

void Spiller::offer(EntryId id) {
  if (is_in_line(id)) return;
  if (waiting_.size() > 2 * inventory_.entries() + slack_parts) {
    std::erase_if(waiting_, [this](const Spill& spill) { return !is_live(spill); });
  }
  tickets_[id] = ++last_ticket_;
  waiting_.push_back({last_ticket_, id});
  pin_more();
}

void Spiller::set_aside(EntryId id, Errno error) {
  if (!is_in_line(id)) fail(0, id, error);
}

void Spiller::fail(Ticket ticket, EntryId id, Errno error) {
  if (!inventory_.is_current(id)) return;
  if (!failure_ || ticket < failure_->ticket) failure_ = {ticket, error};
  io_.counters().spills_failed.add(1);
  tickets_[id] = aside;
  if (set_aside_.size() > 2 * inventory_.entries() + slack_parts) {
    set_aside_.clear();
    for (EntryId each = 0; each < tickets_.size(); ++each) {
      if (tickets_[each] == aside && inventory_.is_current(each)) set_aside_.push_back(each);
    }
  } else {
    set_aside_.push_back(id);
  }
}

void Spiller::retry() {
  for (const EntryId id : std::exchange(set_aside_, {})) {
    if (tickets_[id] == aside && inventory_.is_current(id)) offer(id);
  }
}

void Spiller::pin_more() {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    const Spill& next = waiting_.front();
    if (!is_live(next)) continue;
    const std::uint64_t size_bytes = size_of(next.entry);
    if (pinned_parts_ == batch_items || (has_pins() && pinned_bytes_ + size_bytes > share_bytes_)) {
      return;
    }
    ready_.emplace_hint(ready_.end(), next.ticket, Pinned{next.entry});
    inventory_.pin(next.entry);
    ++pinned_parts_;
    pinned_bytes_ += size_bytes;
  }
}

void Spiller::unpin(EntryId id) {
  --pinned_parts_;
  pinned_bytes_ -= size_of(id);
  inventory_.unpin(id);
}

bool Spiller::has_settled(Ticket ticket) const {
  return (flying_.empty() || *flying_.begin() > ticket) &&
         (ready_.empty() || ready_.begin()->first > ticket) &&
         (waiting_.empty() || waiting_.front().ticket > ticket);
}

void Spiller::advance(bool yields) {
  const std::size_t depth = yields ? max_writes_beside_reads : max_writes;
  if (!note_epochs()) return;
  for (pin_more(); !ready_.empty() && flying_.size() < depth && start_write();) pin_more();
}

void Spiller::stop() {
  waiting_.clear();
  for (const auto& [ticket, pinned] : std::exchange(ready_, {})) unpin(pinned.entry);
}

/// A note only keeps the epoch's number over a restart, so one that finds no room is left out.
bool Spiller::note_epochs() {
  constexpr Space::Need need{0, 1};
  while (catalog_.has_unnoted_epoch()) {
    const Space::Verdict verdict = space_.ask(need);
    if (verdict == Space::Verdict::wait) return false;
    Region* region = verdict == Space::Verdict::granted ? &space_.take(need) : nullptr;
    if (region != nullptr) --region->promised_cells;
    catalog_.note_epoch(region);
  }
  return true;
}

/// Deals with the first part in line. False if it has to wait.
bool Spiller::start_write() {
  const auto [ticket, first] = *ready_.begin();
  if (inventory_.is_current(first.entry)) {
    const Inventory::Entry& entry = inventory_[first.entry];
    const std::uint64_t size_bytes = inventory_.part_bytes(entry.cache, entry.part);
    const Space::Verdict verdict =
        space_.ask({round_up(size_bytes, page_bytes), cells_for(size_bytes)});
    if (verdict == Space::Verdict::wait) return false;
    if (verdict == Space::Verdict::granted) {
      write();
      return true;
    }
    if (verdict == Space::Verdict::failed) {
      for (const auto& [each, pinned] : ready_) fail(each, pinned.entry, space_.error());
      for (const Spill& spill : waiting_) {
        if (is_live(spill)) fail(spill.ticket, spill.entry, space_.error());
      }
      stop();
      return false;
    }
    fail(ticket, first.entry, space_.error());
  }
  ready_.erase(ticket);
  unpin(first.entry);
  return true;
}

/// Requires room for the first part in line.
void Spiller::write() {
  Flight flight{.spills = {}, .batch = std::make_shared<Batch>(Access::write)};
  Batch& batch = *flight.batch;
  Space::Need need;
  for (; !ready_.empty(); ready_.erase(ready_.begin())) {
    const auto& [ticket, pinned] = *ready_.begin();
    if (!inventory_.is_current(pinned.entry)) break;
    Batch::Member member(inventory_, pinned.entry, batch.end());
    const Space::Need with_it{round_up(batch.end() + stored_bytes(member.size_bytes), page_bytes),
                              need.cells + cells_for(member.size_bytes)};
    if (!batch.accepts(member.offset, member.size_bytes) || !space_.has_room(with_it)) break;
    need = with_it;
    batch.members.push_back(std::move(member));
    flight.spills.emplace_back(ticket, pinned);
  }
  Region& region = *(flight.region = &space_.take(need));
  for (Batch::Member& member : batch.members) member.offset += region.data_end - need.data_bytes;
  ++region.transfers;
  flying_.insert(flight.spills.front().first);
  Transfer transfer = Batch::transfer(flight.batch, region.data_file);
  io_.start(std::move(transfer),
            [this, flight = std::move(flight)](Errno error) { written(flight, error); });
}

void Spiller::written(const Flight& flight, Errno error) {
  Region& region = *flight.region;
  --region.transfers;
  flying_.erase(flight.spills.front().first);
  if (error != 0) io_.report("write a block", error);
  if (is_out_of_space(error) || error == EFBIG) space_.give_up(region, error);
  const bool is_wanted = !region.is_rolled_back && region.state != Region::State::retiring;

  for (std::size_t i = 0; i < flight.spills.size(); ++i) {
    auto [ticket, pinned] = flight.spills[i];
    const Batch::Member& member = flight.batch->members[i];
    const Inventory::Entry& entry = inventory_[pinned.entry];
    region.promised_cells -= cells_for(member.size_bytes);
    if (!inventory_.is_current(pinned.entry)) {
      // It was removed meanwhile, and gets no cell.
    } else if (error != 0 || !is_wanted) {
      if (error == 0 || ++pinned.failures < attempts) {
        ready_.emplace(ticket, pinned);
        continue;
      }
      fail(ticket, pinned.entry, error);
    } else if (catalog_.append(region, entry.cache, {entry.key, entry.write, entry.part},
                               member.offset, member.size_bytes, member.checksums)) {
      tickets_[pinned.entry] = 0;
      io_.counters().spills_written.add(1);
      io_.counters().disk_written_bytes.add(member.size_bytes);
    } else {
      fail(ticket, pinned.entry, ENOMEM);
    }
    unpin(pinned.entry);
  }
  // Before any save can evict what is next in line.
  pin_more();
}

}  // namespace kvactor::core::disk
