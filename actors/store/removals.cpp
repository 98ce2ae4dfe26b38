#include "actors/store/removals.hpp"

#include "core/model/refusal.hpp"
#include "messages/cluster_wire.hpp"

namespace kvactor::actors {
namespace {

using core::store::KnownLogs;
using core::store::OwedMarkers;

}  // namespace

void StoreRemovals::poll_soon() {
  next_poll_ = core::Time::min();
  state_.wake();
}

void StoreRemovals::hear(StoreCache& cache, const messages::MarkersApplied& notice) {
  if (std::exchange(cache.heard, notice.position) != notice.position &&
      !cache.log->reaches(notice.position)) {
    auto& unlisted = cache.unlisted_removals;
    if (!std::exchange(cache.is_behind, true)) unlisted.emplace();
    if (unlisted) {
      for (const core::Item& item : notice.removed) unlisted->emplace(item);
      if (notice.removed.empty() || unlisted->size() > core::store::RemovalLog::max_removed_items)
        unlisted.reset();
    }
    poll_soon();
  }
  if (notice.is_complete) cache.applied = notice.position;
  progress_[cache.about.cache].next_try = core::Time::min();
  state_.wake();
}

void StoreRemovals::write_marker(const StoreCachePointer& cache, const pb::WriteMarker& request,
                                 const Reply<pb::Applied>& answer) {
  const auto items = messages::items_of(request);
  if (items.size() > core::batch_items) return answer.fail(messages::malformed());
  // A call that names no block has nothing to record.
  if (items.empty() && !request.is_reset()) return answer({});
  const auto unwritten = [this] {
    const Status away = state_.availability();
    return !away ? away
                 : core::refuse(Code::unreachable,
                                "the store (store.url \"{}\") did not answer in time",
                                state_.setup.url);
  };
  if (!cache->owed.has_room(items.size())) return answer.fail(unwritten());

  const auto call = std::make_shared<Call>(Call{cache->owed.add(items)});
  Progress& progress = progress_[cache->about.cache];
  progress.calls.push_back(call);
  progress.next_try = core::Time::min();
  may_write_ = true;
  state_.wait(
      messages::remaining(request.context()) / 16 * 15,
      [this, call] { return call->result || state_.is_draining; },
      [=, this] {
        if (call->result) return answer(*call->result);
        answer.fail(state_.is_draining ? core::explained(Code::shut_down) : unwritten());
      });
}

void StoreRemovals::advance() {
  if (!state_.polling_since) poll();
  // Those who wait for the store notice then that it is away.
  if (state_.polling_since) (void)state_.is_due(*state_.polling_since + store_request_timeout);
  for (const auto& [id, cache] : state_.caches) apply(cache, progress_[id]);
}

void StoreRemovals::poll() {
  const bool is_due = state_.is_due(next_poll_) && !state_.is_draining;
  StoreCachePointer writer;
  for (const auto& [id, cache] : state_.caches) {
    const bool is_before = !writer || (writer->about.cache <= last_writer_ && id > last_writer_);
    if (!cache->owed.is_empty() && is_before) writer = cache;
  }
  if (!is_due && !(writer && may_write_)) return;

  const core::Time began = state_.now();
  std::map<Key, StoreCachePointer> caches;
  const auto logs = std::make_shared<KnownLogs>();
  for (const auto& [id, cache] : state_.caches) {
    caches[cache->about.identity] = cache;
    const bool is_recent = cache->listed_at && began < *cache->listed_at + 2 * store_poll_pause;
    (*logs)[cache->about.identity] = {cache->log, cache->heard, !is_recent || cache->is_behind};
  }
  const OwedMarkers::Batch batch = writer ? writer->owed.next() : OwedMarkers::Batch();
  if (writer) last_writer_ = writer->about.cache;
  state_.polling_since = began;
  next_poll_ = began + store_poll_pause;

  const auto work = [logs, batch, checks = !has_checked_writes_,
                     identity = writer ? writer->about.identity : Key(),
                     random_id = state_.setup.random_id(),
                     limit = state_.workers.limit(store_request_timeout)](
                        core::store::Bucket& bucket) -> Result<std::uint64_t> {
    if (Status status = checks ? check_conditional_writes(bucket, limit) : Status(); !status) {
      return status;
    }
    return batch.last == 0 ? read_logs(bucket, *logs, limit)
                           : append_marker(bucket, *logs, identity, batch.items, random_id, limit);
  };
  state_.workers.run(work, [=, this, last = batch.last](const Result<std::uint64_t>& size_bytes) {
    state_.polling_since.reset();
    ++polls_;
    may_write_ = size_bytes.ok();
    state_.wake();
    if (!size_bytes) {
      ++failures_;
      state_.health = state_.explain(writer ? "record a removal in" : "use", size_bytes);
      next_poll_ = state_.now() + store_poll_pause;
      return fail_calls(state_.health);
    }
    has_checked_writes_ = true;
    state_.health = {};
    state_.markers_bytes = *size_bytes;
    polled(caches, *logs, began);
    if (writer) writer->owed.written(last);
  });
}

void StoreRemovals::polled(const std::map<Key, StoreCachePointer>& caches, KnownLogs& logs,
                           core::Time began) {
  for (const auto& [identity, known] : logs) {
    StoreCache& cache = *caches.at(identity);
    if (cache.is_closed) continue;
    const core::store::LogPointer before = std::exchange(cache.log, known.log);
    const bool is_first = !std::exchange(cache.listed_at, began);
    // A position that a later listing still lacks is that of a log which has been deleted.
    cache.is_behind = cache.heard != known.heard && !cache.log->reaches(cache.heard);
    if (!cache.is_behind) cache.unlisted_removals.reset();
    if (is_first || before != cache.log) changed_(cache, before->end(), known.is_replaced);
    if (needs_compaction(known)) compact(identity, known);
  }
}

/// A call whose marker is written does not depend on the store any more.
void StoreRemovals::fail_calls(const Status& why) {
  for (auto& [id, progress] : progress_) {
    for (const auto& waiting : progress.calls) {
      const std::shared_ptr<Call> call = waiting.lock();
      if (call && !state_.caches.at(id)->owed.is_written(call->sequence)) {
        call->result = messages::status_reply<pb::Applied>(why);
      }
    }
  }
}

void StoreRemovals::compact(const Key& identity, const core::store::KnownLog& known) {
  if (std::exchange(is_compacting_, true)) return;
  state_.workers.run(
      [identity, known,
       limit = state_.workers.limit(store_transfer_timeout)](core::store::Bucket& bucket) {
        return core::store::compact(bucket, identity, known, limit);
      },
      [this](const Status& status) {
        is_compacting_ = false;
        if (!status) (void)state_.explain("compact the removals in", status);
      });
}

/// A step that another node has made already changes nothing. It is sent for a call all the same,
/// since its answer says that every node has followed.
void StoreRemovals::apply(const StoreCachePointer& cache, Progress& progress) {
  std::vector<std::shared_ptr<Call>> written;
  std::erase_if(progress.calls, [&](const std::weak_ptr<Call>& waiting) {
    const std::shared_ptr<Call> call = waiting.lock();
    if (!call || call->result) return true;
    if (cache->owed.is_written(call->sequence)) written.push_back(call);
    return false;
  });
  const bool has_steps = cache->log->count_at(cache->heard) < cache->log->end().count;
  if (progress.is_applying || cache->is_behind || state_.is_draining ||
      (!has_steps && written.empty()) || !state_.is_due(progress.next_try)) {
    return;
  }
  const core::store::RemovalLog::Step step =
      cache->log->step_from(cache->heard, cache->about.part_bytes.size());
  auto request =
      messages::make<pb::ApplyMarkers>(messages::context_for(store_poll_pause), step.items);
  request.set_is_reset(step.is_reset);
  *request.mutable_from() = messages::to_message(cache->heard);
  *request.mutable_to() = messages::to_message(step.to);
  progress.is_applying = true;
  state_.actor.ask(
      cache->about.meta_lookup, std::move(request),
      [this, cache, written, log = cache->log, from = cache->heard](const pb::Applied& applied) {
        if (cache->is_closed) return;
        Progress& now = progress_[cache->about.cache];
        now.is_applying = false;
        const bool has_failed = applied.code() != 0;
        if (cache->heard == from) now.next_try = state_.now() + store_poll_pause / 4;
        if (!has_failed && !written.empty()) now.next_try = core::Time::min();
        if (has_failed ||
            log->count_at(messages::from_message(applied.position())) >= log->end().count) {
          for (const auto& call : written) call->result = applied;
        }
        state_.wake();
      });
}

}  // namespace kvactor::actors
