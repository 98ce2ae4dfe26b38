#include "core/disk/spiller.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/model/limits.hpp"

namespace kvactor::core::disk {
namespace {

constexpr std::size_t max_writes_beside_reads = 2;
/// Lists are cleared of evicted parts when they are twice as long as the pool's, plus this.
constexpr std::size_t slack_parts = 1024;

}  // namespace

Spiller::Share Spiller::share_of(const Geometry& pool, std::optional<std::uint64_t> max_blocks) {
  return {pool.data_bytes() / 4,
          std::min<std::uint64_t>(batch_items, max_blocks.value_or(UINT64_MAX) / 4)};
}

Spiller::Spiller(Store& store, Catalog& catalog, Space& space, Io& io)
    : inventory_(store.inventory()),
      catalog_(catalog),
      space_(space),
      io_(io),
      share_(share_of(inventory_.pool().geometry(), store.max_blocks())) {}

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

void Spiller::offer(EntryId id) {
  if (is_in_line(id)) return;
  if (waiting_.size() > 2 * inventory_.entries() + slack_parts) {
    std::erase_if(waiting_, [this](const Spill& spill) { return !is_live(spill); });
  }
  tickets_[id] = ++last_ticket_;
  const std::uint64_t size_bytes = inventory_.size_bytes(inventory_[id].cache, inventory_[id].part);
  waiting_.push_back({last_ticket_, id, static_cast<std::uint32_t>(size_bytes)});
  protect_queued();
}

void Spiller::set_aside(EntryId id, Errno error) {
  if (is_in_line(id)) return;
  forget(id);
  fail({0, id}, error);
}

void Spiller::fail(const Spill& spill, Errno error) {
  if (!is_live(spill)) return;
  if (!failure_ || spill.ticket < failure_->ticket) failure_ = {spill.ticket, error};
  io_.counters().spills_failed.add(1);
  tickets_[spill.entry] = aside;
  if (set_aside_.size() > 2 * inventory_.entries() + slack_parts) {
    set_aside_.clear();
    for (EntryId each = 0; each < tickets_.size(); ++each) {
      if (tickets_[each] == aside && inventory_.is_current(each)) set_aside_.push_back(each);
    }
  } else {
    set_aside_.push_back(spill.entry);
  }
}

void Spiller::retry() {
  for (const EntryId id : std::exchange(set_aside_, {})) {
    if (tickets_[id] == aside && inventory_.is_current(id)) offer(id);
  }
}

/// One always is, however large.
void Spiller::protect_queued() {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    const Spill& next = waiting_.front();
    if (!is_live(next)) continue;
    const Share with_it{shielded_.size_bytes + next.size_bytes, shielded_.parts + 1};
    if (is_busy() && (with_it.parts > share_.parts || with_it.size_bytes > share_.size_bytes))
      return;
    ready_.emplace_hint(ready_.end(), next.ticket, std::pair(next, 0));
    shielded_ = with_it;
    last_shielded_ = next.ticket;
  }
}

void Spiller::unshield(const Spill& spill) {
  --shielded_.parts;
  shielded_.size_bytes -= spill.size_bytes;
}

bool Spiller::has_settled(Ticket ticket) const {
  return (flying_.empty() || *flying_.begin() > ticket) &&
         (ready_.empty() || ready_.begin()->first > ticket) &&
         (waiting_.empty() || waiting_.front().ticket > ticket);
}

void Spiller::advance(bool yields) {
  const std::size_t depth = yields ? max_writes_beside_reads : max_writes;
  if (!note_epochs()) return;
  for (protect_queued(); !ready_.empty() && flying_.size() < depth && start_write();)
    protect_queued();
}

void Spiller::stop() {
  waiting_.clear();
  for (const auto& [ticket, ready] : std::exchange(ready_, {})) unshield(ready.first);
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
  const Spill first = ready_.begin()->second.first;
  if (is_live(first)) {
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
      for (const auto& [ticket, ready] : ready_) fail(ready.first, space_.error());
      for (const Spill& spill : waiting_) fail(spill, space_.error());
      stop();
      return false;
    }
    fail(first, space_.error());
  }
  ready_.erase(first.ticket);
  unshield(first);
  return true;
}

/// Requires room for the first part in line.
void Spiller::write() {
  Flight flight{.spills = {}, .batch = std::make_shared<Batch>(Access::write)};
  Batch& batch = *flight.batch;
  Space::Need need;
  for (; !ready_.empty(); ready_.erase(ready_.begin())) {
    const Spill& spill = ready_.begin()->second.first;
    if (!is_live(spill)) break;
    Batch::Member member(inventory_, spill.entry, batch.end());
    const Space::Need with_it{round_up(batch.end() + stored_bytes(member.size_bytes), page_bytes),
                              need.cells + cells_for(member.size_bytes)};
    if (!batch.accepts(member.offset, member.size_bytes) || !space_.has_room(with_it)) break;
    need = with_it;
    batch.members.push_back(std::move(member));
    flight.spills.push_back(ready_.begin()->second);
    inventory_.pin(spill.entry);
  }
  Region& region = *(flight.region = &space_.take(need));
  for (Batch::Member& member : batch.members) member.offset += region.data_end - need.data_bytes;
  ++region.transfers;
  flying_.insert(flight.spills.front().first.ticket);
  Transfer transfer = Batch::transfer(flight.batch, region.data_file);
  io_.start(std::move(transfer),
            [this, flight = std::move(flight)](Errno error) { written(flight, error); });
}

void Spiller::written(const Flight& flight, Errno error) {
  Region& region = *flight.region;
  --region.transfers;
  flying_.erase(flight.spills.front().first.ticket);
  if (error != 0) io_.report("write a block", error);
  if (is_out_of_space(error) || error == EFBIG) space_.give_up(region, error);
  const bool is_wanted = !region.is_rolled_back && region.state != Region::State::retiring;

  for (std::size_t i = 0; i < flight.spills.size(); ++i) {
    const auto& [spill, failures] = flight.spills[i];
    const Batch::Member& member = flight.batch->members[i];
    const Inventory::Entry& entry = inventory_[spill.entry];
    region.promised_cells -= cells_for(member.size_bytes);
    bool is_settled = true;
    if (!is_live(spill)) {
      // It was removed meanwhile, and gets no cell.
    } else if (error != 0 && failures + 1 == attempts) {
      fail(spill, error);
    } else if (error != 0 || !is_wanted) {
      ready_.emplace(spill.ticket, std::pair(spill, failures + (error != 0 ? 1 : 0)));
      is_settled = false;
    } else if (catalog_.append(region, entry.cache, {entry.key, entry.write, entry.part},
                               member.offset, member.size_bytes, member.checksums)) {
      forget(spill.entry);
      io_.counters().spills_written.add(1);
      io_.counters().disk_written_bytes.add(member.size_bytes);
    } else {
      fail(spill, ENOMEM);
    }
    if (is_settled) unshield(spill);
    inventory_.unpin(spill.entry);
  }
  // Before any save can evict what is next in line.
  protect_queued();
}

}  // namespace kvactor::core::disk
