#include "actors/store/uploads.hpp"

#include <algorithm>

#include "core/model/refusal.hpp"
#include "messages/cluster_wire.hpp"

namespace kvactor::actors {
namespace {

constexpr std::uint64_t max_object_bytes = 32_MiB;
/// Room is made by whole objects, so a small store gets smaller ones.
constexpr std::uint64_t least_objects_per_store = 16;
constexpr std::uint64_t max_batch_bytes = 8_MiB;
constexpr std::size_t max_store_writes = 4;
/// An object that is not full waits so long for more parts.
constexpr Duration gathering_time = std::chrono::seconds(1);
/// A waiting flush holds a credit.
constexpr std::size_t max_store_flushes = 256;

}  // namespace

void StoreUploads::offer(StoreCache& cache, const messages::Upload& notice) {
  count_dropped(notice.cache, cache.uploads.offer(notice.items, notice.are_new, cache.index,
                                                  cache.applied, state_.now()));
  state_.counters().uploads_waiting.set(backlog());
  state_.wake();
}

void StoreUploads::count_dropped(core::CacheId cache, std::uint64_t count) {
  by_cache_[cache].dropped_parts += count;
  state_.counters().uploads_dropped.add(count);
}

std::size_t StoreUploads::backlog() const {
  std::size_t parts = 0;
  for (const auto& [id, cache] : state_.caches) parts += cache->uploads.backlog();
  return parts;
}

void StoreUploads::flush(const StoreCachePointer& cache, const pb::Flush& request,
                         const Reply<pb::Flushed>& answer) {
  if (flushes_ == max_store_flushes) {
    return answer.fail(core::refuse(
        Code::overloaded, "{} flushes are already waiting for the store (store.url \"{}\")",
        flushes_, state_.setup.url));
  }
  ++flushes_;
  cache->uploads.promote(core::Time::max());
  const Queue::Sequence last = by_cache_[cache->about.cache].awaited =
      cache->uploads.last_sequence();
  next_write_ = core::Time::min();
  if (!state_.health) removals_.poll_soon();
  // Only a failure after the call counts, so that a store which is back gets its chance.
  const auto failure = [this, writes = failures_, polls = removals_.failures(),
                        surveys = survey_.failures()]() -> Status {
    if (state_.is_draining) return core::explained(Code::shut_down);
    if (failures_ != writes) return failure_;
    if (removals_.failures() != polls && !state_.health) return state_.health;
    return survey_.failures() != surveys ? survey_.status() : Status();
  };
  // The answer comes just before the caller's deadline, so that it can name the store.
  const Duration remaining = messages::remaining(request.context());
  state_.wait(
      remaining - remaining / 16,
      [=] { return cache->uploads.has_finished(last) || cache->is_closed || !failure(); },
      [=, this] {
        --flushes_;
        if (cache->uploads.has_finished(last) && !cache->is_closed) {
          pb::Flushed flushed;
          flushed.set_dropped_parts(std::exchange(by_cache_[cache->about.cache].dropped_parts, 0));
          return answer(std::move(flushed));
        }
        Status why = failure();
        if (why) {
          why = core::refuse(Code::sdk_timeout, "the store (store.url \"{}\") was too slow",
                             state_.setup.url);
        }
        answer.fail({why.code(), "some saved blocks are not in the store: " + why.message()});
      });
}

void StoreUploads::close(core::CacheId cache) {
  const auto own = by_cache_.extract(cache);
  if (own && own.mapped().open) seal(own.mapped());
}

std::uint64_t StoreUploads::object_bytes() const {
  return std::min(max_object_bytes, survey_.limit_bytes() / least_objects_per_store);
}

/// Without its index, a node would upload what the store has.
bool StoreUploads::can_upload(const StoreCache& cache) const {
  return state_.is_readable(cache) && cache.has_applied_log() && cache.owed.is_empty() &&
         survey_.has_indexed(cache);
}

void StoreUploads::advance() {
  // A disk that hangs costs each batch that needs it one timeout, and does not stop the uploads.
  // Ending the fetch fails its `Collect`.
  if (batch_ && batch_->fetch && !batch_->is_late && state_.is_due(batch_->fetch_deadline)) {
    batch_->is_late = true;
    batch_->fetch = nullptr;
  }
  const bool is_staging_full = staged_bytes_ >= (max_store_writes + 1) * object_bytes();
  for (const auto& [id, cache] : state_.caches) {
    Queue& queue = cache->uploads;
    if (const auto when = queue.next_promotion(); when && state_.is_due(*when)) {
      queue.promote(state_.now());
      state_.wake();
    }
    PerCache& own = by_cache_[id];
    if (!own.open || (batch_ && batch_->cache == cache)) continue;
    const Queue::Sequence awaited = state_.is_draining ? queue.last_sequence() : own.awaited;
    const bool is_awaited =
        own.open->uploads.front().sequence <= awaited && !queue.has_queued(awaited);
    if (is_awaited || (is_staging_full && sealed_.empty()) || state_.is_due(own.open->due))
      seal(own);
  }
  auto next = state_.caches.upper_bound(last_taker_);
  for (std::size_t turn = 0; !batch_ && !is_staging_full && turn < state_.caches.size(); ++turn) {
    if (next == state_.caches.end()) next = state_.caches.begin();
    if (begin_batch(next->second)) last_taker_ = next->first;
    ++next;
  }
  write_next();
  state_.counters().uploads_waiting.set(backlog());
}

bool StoreUploads::begin_batch(const StoreCachePointer& cache) {
  Queue& queue = cache->uploads;
  if (!can_upload(*cache)) return false;
  const std::size_t before = queue.backlog();
  const Queue::Upload* next = queue.front(cache->index);
  // An open object may be all that a flush still waits for.
  if (queue.backlog() != before) state_.wake();
  if (next == nullptr) return false;

  const std::vector<std::uint64_t>& part_bytes = cache->about.part_bytes;
  const core::store::Position position = cache->log->end();
  std::unique_ptr<Outgoing>& open = by_cache_[cache->about.cache].open;
  const auto fits = [&](std::uint64_t size_bytes, std::size_t parts) {
    return open->staged_bytes + size_bytes <= object_bytes() &&
           open->draft->parts() + parts <= core::store::max_object_parts;
  };
  if (open && (open->draft->position() != position || !fits(part_bytes[next->part.part], 1))) {
    seal(by_cache_[cache->about.cache]);
  }
  if (!open) {
    open = std::make_unique<Outgoing>(
        Outgoing{cache,
                 std::make_shared<core::store::Draft>(cache->about.identity, position,
                                                      cache->about.spec_text),
                 state_.now() + gathering_time});
  }

  const auto batch = batch_ = std::make_shared<Batch>(Batch{cache, *cache->about.epoch});
  const std::uint64_t limit_bytes =
      std::min<std::uint64_t>(max_batch_bytes, state_.setup.memory->bytes().size() / 8);
  for (std::uint64_t size_bytes = 0; next != nullptr; next = queue.front(cache->index)) {
    size_bytes += part_bytes[next->part.part];
    const auto count = static_cast<std::uint32_t>(batch->items.size());
    if (count != 0 && (size_bytes > limit_bytes || !fits(size_bytes, count + 1))) break;
    batch->items.push_back({next->part.key, next->part.part, count});
    batch->uploads.push_back(queue.take());
  }
  batch->codes.resize(batch->items.size(), Code::miss);

  const auto lease = std::make_shared<PoolLease>(state_.setup.storage, state_.setup.fresh_id());
  state_.actor.ask(state_.setup.storage,
                   messages::Pin{.context = {},
                                 .lease = lease->id(),
                                 .cache = cache->about.cache,
                                 .epoch = batch->epoch,
                                 .items = batch->items,
                                 .with_checksums = true,
                                 .is_use = false},
                   [=, this](messages::Leased& leased) { stage(batch, lease, leased); });
  return true;
}

void StoreUploads::stage(const BatchPointer& batch, const std::shared_ptr<PoolLease>& lease,
                         messages::Leased& leased) {
  if (leased.code != Code::ok) return end_batch(*batch);
  if (leased.grant.items.empty()) return fetch_rest(batch);
  const std::vector<core::Item> items = leased.grant.items;
  state_.workers.run(
      [lease, leased = std::move(leased), parts = batch->cache->about.part_bytes](
          core::store::Bucket& /*bucket*/) -> Result<core::store::Chunk> {
        return core::store::copy_out(leased.grant, parts, leased.checksums, leased.origins);
      },
      [=, this](const Result<core::store::Chunk>& chunk) {
        // The answer says which parts were removed while they were being copied.
        state_.actor.ask(state_.setup.storage, messages::release_of(lease->detach()),
                         [=, this](const pb::Codes& released) {
                           const std::vector<Code> codes = messages::codes_of(released);
                           if (!chunk || batch->cache->is_closed) return end_batch(*batch);
                           Outgoing& open = *by_cache_.at(batch->cache->about.cache).open;
                           open.draft->add(*chunk, codes);
                           open.staged_bytes += chunk->size_bytes;
                           staged_bytes_ += chunk->size_bytes;
                           for (std::size_t i = 0; i < codes.size(); ++i) {
                             batch->codes[items[i].block] = codes[i];
                           }
                           fetch_rest(batch);
                         });
      });
}

/// What has left the pool may still be on a disk.
void StoreUploads::fetch_rest(const BatchPointer& batch) {
  const messages::StorageActor& storage = state_.setup.storage;
  if (batch->is_late) return end_batch(*batch);
  if (batch->unfetched != 0) {
    const auto lease = std::make_shared<PoolLease>(storage, state_.setup.fresh_id());
    return state_.actor.ask(storage, messages::Collect{{}, batch->fetch->id(), lease->id(), true},
                            [=, this](messages::Leased& leased) {
                              batch->unfetched -= leased.fetched.size();
                              stage(batch, lease, leased);
                            });
  }
  std::vector<core::Item> rest;
  std::ranges::copy_if(batch->items, std::back_inserter(rest), [&](const core::Item& item) {
    return batch->codes[item.block] == Code::miss;
  });
  if (rest.empty() || batch->fetch) return end_batch(*batch);
  batch->fetch = std::make_shared<PoolLease>(storage, state_.setup.fresh_id());
  batch->fetch_deadline = state_.now() + store_request_timeout;
  state_.wake();
  state_.actor.ask(storage,
                   messages::Fetch{messages::context_for(store_request_timeout), batch->fetch->id(),
                                   batch->cache->about.cache, batch->epoch, std::move(rest)},
                   [=, this](const messages::Fetching& fetching) {
                     batch->unfetched = fetching.items.size();
                     fetch_rest(batch);
                   });
}

void StoreUploads::end_batch(const Batch& batch) {
  StoreCache& cache = *batch.cache;
  batch_ = nullptr;
  state_.wake();
  if (cache.is_closed) return;
  std::unique_ptr<Outgoing>& open = by_cache_.at(cache.about.cache).open;
  for (std::size_t i = 0; i < batch.uploads.size(); ++i) {
    const Queue::Upload& upload = batch.uploads[i];
    if (batch.codes[i] == Code::ok) {
      open->uploads.push_back(upload);
      continue;
    }
    const std::uint64_t markers = cache.log->count_at(upload.saved_at.value_or(cache.applied));
    const bool is_removed = batch.codes[i] == Code::voided || batch.epoch != *cache.about.epoch ||
                            cache.hides(batch.items[i]) || markers < cache.log->floor() ||
                            cache.log->has_removed(upload.part, {markers});
    if (upload.saved_at && !is_removed) count_dropped(cache.about.cache, 1);
    cache.uploads.finish(upload);
  }
  if (open->uploads.empty()) staged_bytes_ -= std::exchange(open, nullptr)->staged_bytes;
}

void StoreUploads::seal(PerCache& own) {
  sealed_.push_back(std::move(*std::exchange(own.open, nullptr)));
  sealed_.back().draft->seal(survey_.next_time_ms(), state_.setup.random_id(),
                             survey_.limit_for_names());
}

void StoreUploads::write_next() {
  std::uint64_t wanted_bytes = 0;
  std::size_t writes = 0;
  for (auto next = sealed_.begin(); next != sealed_.end() && writes < max_store_writes; ++next) {
    ++writes;
    wanted_bytes += next->draft->size_bytes();
    if (next->is_being_written) continue;
    if (!state_.availability() || !state_.is_due(next_write_) ||
        !survey_.ask_for_room(wanted_bytes)) {
      return;
    }
    next->is_being_written = true;
    state_.workers.run([draft = next->draft, limit = state_.workers.limit(store_transfer_timeout)](
                           core::store::Bucket& bucket) { return draft->write(bucket, limit); },
                       [this, next](const Status& status) {
                         next->is_being_written = false;
                         state_.wake();
                         if (status) {
                           finish(*next);
                           sealed_.erase(next);
                           return;
                         }
                         ++failures_;
                         failure_ = state_.explain("write to", status);
                         state_.counters().uploads_failed.add(next->uploads.size());
                         next_write_ = state_.now() + store_poll_pause;
                       });
  }
}

void StoreUploads::finish(const Outgoing& object) {
  const core::store::Draft& draft = *object.draft;
  survey_.written(*object.cache, std::make_shared<core::store::Object>(draft.object()),
                  draft.size_bytes());
  for (const Queue::Upload& upload : object.uploads) object.cache->uploads.finish(upload);
  staged_bytes_ -= object.staged_bytes;
  state_.counters().uploads_written.add(draft.parts());
  state_.counters().store_written_bytes.add(draft.data_bytes());
}

}  // namespace kvactor::actors
