#include "core/storage/storage.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/disk/read/locate.hpp"
#include "core/model/limits.hpp"

namespace kvactor::core {

Storage::Storage(std::unique_ptr<Pool> pool, std::shared_ptr<UseLog> uses,
                 std::shared_ptr<Counters> counters, Hooks hooks)
    : pool_(std::move(pool)),
      uses_(std::move(uses)),
      counters_(std::move(counters)),
      hooks_(std::move(hooks)) {}

void Storage::start_disk(disk::Setup setup, std::shared_ptr<disk::Completions> completions) {
  disk_.emplace(*pool_, std::move(setup), std::move(completions),
                disk::Tier::Timer{hooks_.now, hooks_.resume_by});
  advance_disk();
}

void Storage::await_disks(std::function<void(const disk::Supervisor::Started&)> then) {
  on_disks_started_ = std::move(then);
  advance_disk();
}

void Storage::add_cache(CacheId cache, const Key& identity,
                        std::span<const std::uint64_t> part_bytes, std::uint64_t epoch,
                        std::span<const Written> on_disk, std::string spec_text,
                        std::uint64_t epoch_id) {
  pool_->add_cache(cache, part_bytes, epoch);
  open_caches_.insert(cache);
  shared_index().open_cache(cache, identity, epoch, on_disk);
  if (disk_) {
    disk_->add_cache(cache, {identity, part_bytes.size(), std::move(spec_text), {epoch, epoch_id}},
                     on_disk);
    hooks_.resume_soon();
  }
  report_evictions();
}

/// Only the pool's epoch is raised. That also voids the requests that come late.
void Storage::remove_cache(CacheId cache, std::function<void()> done) {
  removing_.emplace(cache, std::move(done));
  shared_index().close_cache(cache);
  open_caches_.erase(cache);
  apply_uses();
  pool_->reset(cache, pool_->epoch(cache) + 1);
  hooks_.resume_soon();
}

/// A lease or a spill may keep an entry for a while, and a read in flight may add one.
void Storage::finish_removing_caches() {
  std::erase_if(removing_, [this](const auto& each) {
    const auto& [cache, done] = each;
    if (pool_->inventory().entries(cache) != 0) {
      pool_->reset(cache, pool_->epoch(cache) + 1);
      if (pool_->needs_sweep()) hooks_.resume_soon();
      return false;
    }
    if (disk_) disk_->caches().remove_cache(cache);
    done();
    return true;
  });
}

std::optional<Grant> Storage::pin(LeaseId lease, CacheId cache, std::uint64_t epoch,
                                  std::span<const Item> items, bool is_use) {
  if (epoch != pool_->epoch(cache)) return std::nullopt;
  apply_uses();
  Grant grant = pool_->pin(lease, cache, items, is_use);
  // The disk may now write some of these parts, which it had declined.
  if (disk_) hooks_.resume_soon();
  return grant;
}

std::optional<std::vector<Item>> Storage::fetch(LeaseId id, CacheId cache, std::uint64_t epoch,
                                                std::span<const Item> items, bool may_wait,
                                                Time deadline,
                                                std::span<const std::uint32_t> part_layers) {
  if (epoch != pool_->epoch(cache)) return std::nullopt;
  std::vector<Item> fetching;
  if (disk_) fetching = disk_->fetcher().begin(id, cache, items, may_wait, deadline, part_layers);
  if (!fetching.empty()) hooks_.resume_soon();
  return fetching;
}

void Storage::collect(LeaseId fetch, LeaseId lease, disk::Fetcher::Deliver deliver) {
  disk_->fetcher().collect(fetch, lease, std::move(deliver));
  advance_disk();
}

Located Storage::locate(CacheId cache, std::uint64_t epoch, std::span<const Item> items) {
  if (epoch != pool_->epoch(cache)) return {};
  return disk::locate(pool_->inventory(), disk_->disks(), cache, items);
}

std::vector<Code> Storage::confirm(CacheId cache, std::span<const PartRead> parts) {
  std::vector<Item> items;
  for (const PartRead& read : parts) {
    items.push_back({read.part.key, static_cast<std::uint32_t>(read.part.part)});
  }
  disk_->filter().on_read(cache, items);
  return disk::confirm(pool_->inventory(), disk_->disks(), cache, parts);
}

std::vector<Code> Storage::release(LeaseId id) {
  std::erase_if(waiting_, [id](const WaitingAllocation& each) { return each.request.lease == id; });
  if (disk_) disk_->abandon(id);
  std::vector<Code> codes = pool_->release(id);
  after_room_was_freed();
  return codes;
}

void Storage::allocate(SlotRequest request, bool may_wait, Allocated answer) {
  WaitingAllocation allocation{std::move(request), may_wait, std::move(answer)};
  if (!try_allocate(allocation)) waiting_.push_back(std::move(allocation));
}

/// Answers the allocation, or returns false if it has to wait.
bool Storage::try_allocate(const WaitingAllocation& allocation) {
  apply_uses();
  Grant grant;
  const Pool::Verdict verdict = pool_->allocate(allocation.request, grant);
  report_evictions();
  // Once the undecided parts of the writer's own chain are on disk, they can make room for the
  // rest.
  const bool may_spill =
      verdict == Pool::Verdict::no_space && disk_ && disk_->filter().undecided() != 0;
  if (may_spill) disk_->filter().queue_undecided();
  if (verdict == Pool::Verdict::again || may_spill) {
    hooks_.resume_soon();
    return false;
  }
  if (verdict == Pool::Verdict::wait && allocation.may_wait) return false;
  const Code refusal = verdict == Pool::Verdict::no_space ? Code::no_space : Code::overloaded;
  allocation.answer(verdict == Pool::Verdict::granted ? Code::ok : refusal, std::move(grant));
  report_crowding();
  return true;
}

void Storage::park(LeaseId lease) {
  pool_->park(lease);
  after_room_was_freed();
}

void Storage::publish(LeaseId lease, WriteId write, std::span<Code> codes) {
  apply_uses();
  pool_->publish(lease, write, codes, hooks_.wall_clock());
  report_evictions();
  report_crowding();
  after_room_was_freed();
}

/// This comes before every call that reads or changes the eviction order.
void Storage::apply_uses() {
  uses_->drain([this](const Use& use) { apply(use); });
  expire_retentions();
}

void Storage::expire_retentions() {
  // A timer cannot be cancelled, so those for distant times would pile up.
  constexpr Duration longest_timer = std::chrono::seconds(10);
  Retention& retention = pool_->retention();
  if (!retention.next_expiry()) return;
  const Time now = hooks_.now();
  retention.expire(now, batch_items);
  if (const std::optional<Time> next = retention.next_expiry()) {
    *next <= now ? hooks_.resume_soon() : hooks_.resume_by(std::min(*next, now + longest_timer));
  }
}

void Storage::apply(const Use& use) {
  // The log may be ahead of the message that adds the cache, of which the pool then has nothing.
  if (!open_caches_.contains(use.cache)) return;
  switch (use.kind) {
    case Use::Kind::match:
      return pool_->protect(use.cache, use.items);
    case Use::Kind::load:
      return pool_->record_load(use.cache, use.items);
    case Use::Kind::request:
      return pool_->record_request(use.cache, use.items, use.known_blocks, use.reuse);
  }
}

void Storage::protect(CacheId cache, std::span<const Item> chain, OperationId claimant) {
  apply_uses();
  pool_->protect(cache, chain, claimant);
  if (disk_ && disk_->filter().undecided() != 0) hooks_.resume_soon();
}

void Storage::record(const Use& use) {
  apply_uses();
  apply(use);
  advance_disk();
}

std::vector<Code> Storage::retain(CacheId cache, std::span<const Item> items, RetainerId retainer,
                                  Duration duration) {
  std::vector<Code> codes(items.size(), Code::miss);
  if (!open_caches_.contains(cache)) return codes;
  apply_uses();
  const Time now = hooks_.now();
  codes = duration > Duration::zero()
              ? pool_->retain(cache, items, retainer, now + std::min(duration, max_retention), now)
              : pool_->end_retention(cache, items, retainer, now);
  expire_retentions();
  advance_disk();
  return codes;
}

std::vector<Move> Storage::pick_moves(std::size_t most) {
  if (disk_) return {};
  apply_uses();
  return pool_->overflow().pick(most);
}

void Storage::settle_move(const Move& move, std::span<const Code> codes) {
  if (!open_caches_.contains(move.cache)) return;
  apply_uses();
  pool_->overflow().settle(move, codes);
}

void Storage::keep(CacheId cache, std::span<const Item> items) {
  pool_->overflow().keep(cache, items);
}

void Storage::remove(CacheId cache, std::span<const Item> items) {
  pool_->remove(cache, items);
  for (const Item& item : items) shared_index().erase(cache, item.key, item.part);
  if (disk_) disk_->remove(cache, items);
  advance_disk();
}

void Storage::purge(CacheId cache) {
  if (disk_) disk_->purge(cache);
  advance_disk();
}

void Storage::reset(CacheId cache, disk::Epoch epoch) {
  pool_->reset(cache, epoch.counter);
  if (disk_) disk_->caches().reset(cache, epoch);
  hooks_.resume_soon();
}

void Storage::set_mark(CacheId cache, std::uint64_t epoch, disk::Mark mark) {
  if (!disk_ || epoch != pool_->epoch(cache)) return;
  disk_->caches().set_mark(cache, mark);
  advance_disk();
}

void Storage::set_store_position(CacheId cache, disk::Mark position) {
  if (!disk_ || !open_caches_.contains(cache)) return;
  disk_->caches().set_store_position(cache, position);
  advance_disk();
}

void Storage::flush(disk::Tier::Flush flush) {
  if (disk_) {
    disk_->flush(std::move(flush));
    advance_disk();
  } else {
    flush.then({}, 0);
  }
}

void Storage::finished(disk::PartIo& io) {
  disk_->finished(io);
  after_disk_progress();
}

void Storage::finished(disk::FileTask& task) {
  disk_->finished(task);
  after_disk_progress();
}

void Storage::resume() {
  apply_uses();
  shared_index().sweep();
  if (shared_index().needs_sweep()) hooks_.resume_soon();
  pool_->sweep();
  if (pool_->needs_sweep()) {
    hooks_.resume_soon();
  } else {
    finish_removing_caches();
  }
  if (pool_->needs_trim()) {
    pool_->enforce_max_blocks();
    report_evictions();
  }
  advance_disk();
  // The oldest allocation goes first, but one that cannot be served holds up no other.
  for (auto next = waiting_.begin(); next != waiting_.end(); ++next) {
    if (try_allocate(*next)) {
      waiting_.erase(next);
      after_room_was_freed();
      return;
    }
  }
}

void Storage::close() {
  is_closing_ = true;
  if (disk_) {
    advance_disk();
  } else {
    hooks_.closed();
  }
}

void Storage::stop_spilling() {
  disk_->stop_spilling();
  after_disk_progress();
}

PoolUsage Storage::usage() const {
  PoolUsage usage = pool_->usage();
  if (disk_) usage.leases += disk_->open_requests();
  return usage;
}

/// Starts the disk's next work, and answers the loads whose blocks have arrived.
void Storage::advance_disk() {
  if (!disk_) {
    update_counters();
    return;
  }
  apply_uses();
  if (disk::SpillFilter& filter = disk_->filter(); is_closing_) {
    filter.queue_undecided();
  } else if (filter.undecided() != 0) {
    if (const std::optional<Time> due = filter.expire(hooks_.now())) hooks_.resume_by(*due);
  }
  if (disk_->advance()) hooks_.resume_soon();
  // The directory hears of lost parts before their loads do, so that the next match misses.
  report_evictions();
  for (const auto& [cache, parts] : disk_->take_found())
    hooks_.found(cache, pool_->epoch(cache), parts);
  if (on_disks_started_ && disk_->started())
    std::exchange(on_disks_started_, nullptr)(*disk_->started());
  if (disk_->fetcher().deliver()) hooks_.resume_soon();
  if (is_closing_ && disk_->prepare_to_close()) hooks_.closed();
}

void Storage::after_disk_progress() {
  advance_disk();
  if (!waiting_.empty() || !removing_.empty()) hooks_.resume_soon();
}

/// The room is handed out by `resume`, so that the caller's answer does not wait for that.
void Storage::after_room_was_freed() {
  update_counters();
  if (disk_ || !waiting_.empty() || !removing_.empty()) hooks_.resume_soon();
}

void Storage::report_evictions() {
  for (const auto& [cache, parts] : pool_->take_evicted()) {
    counters_->lost_parts.add(parts.size());
    hooks_.evicted(cache, parts);
  }
  if (pool_->needs_trim() || (disk_ && disk_->has_rechecks())) hooks_.resume_soon();
  update_counters();
}

void Storage::report_crowding() {
  if (!disk_ && pool_->overflow().take_need()) hooks_.crowded();
}

void Storage::update_counters() {
  const PoolUsage now = pool_->usage();
  counters_->pool_used_bytes.set((now.slabs - now.free_slabs) *
                                 pool_->inventory().allocator().geometry().slab_bytes());
  counters_->pool_parts.set(now.entries);
  counters_->pool_evictions.set(now.evictions);
  counters_->retained_bytes.set(pool_->retention().retained_bytes());
}

}  // namespace kvactor::core
