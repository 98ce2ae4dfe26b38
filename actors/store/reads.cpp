#include "actors/store/reads.hpp"

#include <algorithm>

#include "core/pool/budget.hpp"
#include "messages/cluster_wire.hpp"

namespace kvactor::actors {
namespace {

using core::store::Location;
using core::store::Range;

/// One connection to S3 gives about 100 MB/s.
constexpr std::size_t max_store_reads = 16;

}  // namespace

StoreReads::StoreReads(StoreState& state, StoreSurvey& survey,
                       const core::store::ReadLimits& limits, std::function<void()> failed)
    : state_(state), survey_(survey), limits_(limits), failed_(std::move(failed)) {}

StoreReads::~StoreReads() {
  for (const ReadPointer& read : running_) *read->is_cancelled = true;
}

StoreReads::WaiterKey StoreReads::key_of(const Read& read, const Location& location) {
  return {read.cache->about.cache, read.epoch, {location.part().key, location.part().part}};
}

/// Each is a block of its own.
std::vector<core::Item> StoreReads::items_of(std::span<const Location> range) {
  std::vector<core::Item> items;
  items.reserve(range.size());
  for (const Location& each : range) {
    items.push_back({each.part().key, each.part().part, static_cast<std::uint32_t>(items.size())});
  }
  return items;
}

void StoreReads::restore(const StoreCachePointer& cache, const messages::Restore& restore,
                         const Reply<pb::Codes>& answer) {
  const auto request =
      std::make_shared<Request>(Request{std::vector(restore.items.size(), Code::miss)});
  const Read model{cache, restore.epoch, restore.may_wait, {}};
  std::vector<Location> unread;
  const bool is_readable =
      state_.is_readable(*cache) && !state_.is_draining && state_.now() < restore.deadline;
  for (std::size_t i = 0; is_readable && i < restore.items.size(); ++i) {
    const std::optional<Location> found = cache->find(restore.items[i]);
    if (!found) continue;
    const auto [waiters, is_new] = waiters_.try_emplace(key_of(model, *found));
    if (is_new) unread.push_back(*found);
    waiters->second.push_back({request, i});
    ++request->missing;
  }
  for (Range& range : plan_ranges(unread, limits_)) {
    queued_.push_back(
        std::make_shared<Read>(Read{cache, restore.epoch, restore.may_wait, std::move(range)}));
  }
  advance();
  state_.wait(
      restore.deadline - state_.now(),
      [this, request] { return request->missing == 0 || state_.is_draining; },
      [this, request, answer] {
        request->is_over = true;
        if (request->missing != 0) cancel_unwanted();
        answer(messages::codes_reply(request->codes));
      });
}

bool StoreReads::is_wanted(const Read& read) const {
  return std::ranges::any_of(read.range, [&](const Location& each) {
    return std::ranges::any_of(waiters_.at(key_of(read, each)),
                               [](const Waiter& waiter) { return !waiter.request->is_over; });
  });
}

/// The reservations end at once, so that the save which follows a miss can store those blocks.
void StoreReads::cancel_unwanted() {
  for (const std::list<ReadPointer>* reads : {&queued_, &running_}) {
    for (const ReadPointer& read : std::list(*reads)) {
      // A read without parts is being committed.
      if (!read->range.empty() && !is_wanted(*read)) end(read);
    }
  }
}

void StoreReads::advance() {
  const core::Budget budget(state_.setup.memory->bytes().size());
  while (!queued_.empty() && requests_ < max_store_reads) {
    const ReadPointer read = queued_.front();
    if (!state_.is_readable(*read->cache)) {
      end(read);
      continue;
    }
    read->size_bytes = core::bytes_of(items_of(read->range), read->cache->about.part_bytes);
    if (requests_ != 0 && slots_bytes_ + read->size_bytes > budget.store_reads_bytes()) return;
    running_.splice(running_.end(), queued_, queued_.begin());
    reserve(read);
  }
}

void StoreReads::reserve(const ReadPointer& read) {
  ++requests_;
  slots_bytes_ += read->size_bytes;
  auto request = messages::make<pb::Reserve>({}, items_of(read->range));
  request.set_write(read->write = state_.setup.fresh_id());
  request.set_epoch(read->epoch);
  request.set_is_local(true);
  state_.actor.ask(read->cache->about.meta_lookup, std::move(request),
                   [this, read](const pb::Codes& reserved) {
                     if (*read->is_cancelled) return;
                     const std::vector<Code> codes = messages::codes_of(reserved);
                     if (codes.empty() || !state_.is_readable(*read->cache)) return end(read);
                     Range wanted;
                     Range others;
                     const std::vector<core::Item> items = items_of(read->range);
                     for (std::size_t i = 0; i < items.size(); ++i) {
                       const bool is_kept =
                           codes[i] == Code::ok && read->cache->find(items[i]) == read->range[i];
                       (is_kept ? wanted : others).push_back(read->range[i]);
                     }
                     read->range = std::move(wanted);
                     give_up(*read, others);
                     take_slots(read);
                   });
}

void StoreReads::take_slots(const ReadPointer& read) {
  if (read->range.empty()) return end(read);
  const core::LeaseId lease = state_.setup.fresh_id();
  read->slots = std::make_shared<PoolLease>(state_.setup.storage, lease);
  state_.actor.ask(
      state_.setup.storage,
      messages::Allocate{{},
                         {lease, read->cache->about.cache, lease, false, items_of(read->range)},
                         read->may_wait},
      [this, read](messages::Leased& leased) {
        if (*read->is_cancelled) return;
        leased.code == Code::ok ? fill(read, std::move(leased.grant)) : end(read);
      });
}

/// The pool may have given slots to only the leading parts.
void StoreReads::fill(const ReadPointer& read, core::Grant slots) {
  const Range leading(read->range.begin(), read->range.begin() + std::ssize(slots.items));
  read->is_in_request = true;
  state_.workers.run(
      [leading, slots = std::move(slots), lease = read->slots,
       is_cancelled = read->is_cancelled](core::store::Bucket& bucket) {
        return read_range(bucket, leading, slots, {store_transfer_timeout, is_cancelled.get()});
      },
      [this, read, leading](Result<std::vector<Code>>& codes) {
        read->is_in_request = false;
        if (*read->is_cancelled) return give_share_back(*read);
        if (codes) return commit(read, leading, std::move(*codes));
        if (codes.code() == Code::miss) {
          survey_.lost(leading.front().object->name);
        } else {
          state_.health = state_.explain("read from", codes);
          failed_();
        }
        end(read);
      });
}

void StoreReads::commit(const ReadPointer& read, const Range& filled, std::vector<Code> codes) {
  messages::KeepChecksums checksums{read->slots->id(), {}};
  messages::KeepOrigins origins{read->slots->id(), {}};
  for (std::size_t i = 0; i < filled.size(); ++i) {
    const core::PartDescriptor& descriptor = filled[i].part().descriptor;
    checksums.checksums.push_back(descriptor.checksums);
    origins.origins.push_back(descriptor.origin());
    if (codes[i] == Code::ok) {
      state_.counters().store_read_bytes.add(descriptor.size_bytes);
    } else {
      state_.report_damage(1);
      read->cache->index.erase(filled[i]);
      unreserve(*read, std::span(filled).subspan(i, 1));
    }
  }
  tell(state_.setup.storage, std::move(checksums));
  tell(state_.setup.storage, std::move(origins));
  auto request = messages::make<pb::Commit>({}, items_of(filled));
  request.set_write(read->write);
  request.set_lease(read->slots->detach());
  request.set_codes(messages::pack(codes));
  request.set_is_copy(true);
  const core::LeaseId lease = request.lease();
  // Until the answer, nothing cancels the read.
  const Range rest(read->range.begin() + std::ssize(filled), read->range.end());
  read->range.clear();
  state_.actor.ask(read->cache->about.meta_lookup, std::move(request),
                   [=, this](const pb::Codes& committed) mutable {
                     // The cache has closed, and nobody has ended the lease.
                     if (committed.code() != 0)
                       tell(state_.setup.storage, messages::release_of(lease));
                     const std::vector<Code> stored = messages::codes_of(committed);
                     for (std::size_t i = 0; i < codes.size(); ++i) {
                       const bool is_stored = i < stored.size() && stored[i] == Code::ok;
                       if (codes[i] == Code::ok && !is_stored) codes[i] = Code::miss;
                     }
                     settle(*read, filled, codes);
                     read->range = rest;
                     is_wanted(*read) ? take_slots(read) : end(read);
                   });
}

void StoreReads::settle(const Read& read, std::span<const Location> parts,
                        std::span<const Code> codes) {
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto waiters = waiters_.extract(key_of(read, parts[i]));
    for (const Waiter& waiter : waiters.mapped()) {
      waiter.request->codes[waiter.item] = codes[i];
      --waiter.request->missing;
    }
  }
  state_.wake();
}

void StoreReads::give_up(const Read& read, std::span<const Location> parts) {
  settle(read, parts, std::vector(parts.size(), Code::miss));
  if (read.write != 0 && !parts.empty()) unreserve(read, parts);
}

void StoreReads::unreserve(const Read& read, std::span<const Location> parts) {
  auto notice = messages::make<pb::Unreserve>({}, items_of(parts));
  notice.set_write(read.write);
  notice.set_is_local(true);
  tell(read.cache->about.meta_lookup, std::move(notice));
}

void StoreReads::end(const ReadPointer& read) {
  *read->is_cancelled = true;
  give_up(*read, std::exchange(read->range, {}));
  read->slots = nullptr;
  if (read->write != 0 && !read->is_in_request) give_share_back(*read);
  (read->write == 0 ? queued_ : running_).remove(read);
}

void StoreReads::give_share_back(const Read& read) {
  --requests_;
  slots_bytes_ -= read.size_bytes;
  state_.wake();
}

}  // namespace kvactor::actors
