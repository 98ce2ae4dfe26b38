#include <algorithm>
#include <optional>

#include "actors/store/reads.hpp"
#include "actors/store/removals.hpp"
#include "actors/store/uploads.hpp"
#include "core/model/refusal.hpp"
#include "core/pool/budget.hpp"
#include "messages/cluster_wire.hpp"

namespace kvactor::actors {
namespace {

/// Owns what a node knows of the store. It never blocks: the store I/O actors make its requests.
class Store final : public Actor<messages::StoreActor> {
 public:
  Store(caf::actor_config& config, StoreSetup setup, const core::store::ReadLimits& limits)
      : Actor(config, "store"), parts_(std::in_place, *this, std::move(setup), limits) {}

  // ---- Caches

  void on(messages::OpenInStore& opened) {
    const auto cache = std::make_shared<StoreCache>(std::move(opened));
    state().caches[cache->about.cache] = cache;
    parts_->survey.open(cache);
    parts_->removals.poll_soon();
  }

  void on(messages::CloseInStore notice) {
    const auto closed = state().caches.extract(notice.cache);
    if (!closed) return;
    closed.mapped()->is_closed = true;
    parts_->survey.close(*closed.mapped());
    parts_->removals.close(notice.cache);
    parts_->uploads.close(notice.cache);
    tick_soon();
  }

  // ---- Matches and loads

  void on(const pb::FindStored& query, const Reply<pb::Codes>& answer) {
    const StoreCachePointer cache = find(query.cache());
    if (cache && query.awaits_index()) return await_index(cache, query.context(), answer);
    const auto items = messages::items_of(query);
    std::vector<Code> codes(items.size(), Code::miss);
    const bool is_readable = cache && state().is_readable(*cache);
    for (std::size_t i = 0; is_readable && i < items.size(); ++i) {
      if (cache->index.contains(items[i]) && !cache->hides(items[i])) codes[i] = Code::ok;
    }
    answer(messages::codes_reply(codes));
  }

  void on(const messages::Restore& request, const Reply<pb::Codes>& answer) {
    if (const auto cache = find(request.cache))
      return parts_->reads.restore(cache, request, answer);
    answer(messages::codes_reply(std::vector(request.items.size(), Code::miss)));
  }

  // ---- Uploads

  void on(const messages::Upload& notice) {
    if (const auto cache = find(notice.cache)) parts_->uploads.offer(*cache, notice);
  }

  void on(const pb::Flush& request, const Reply<pb::Flushed>& answer) {
    const StoreCachePointer cache = find(request.cache());
    cache ? parts_->uploads.flush(cache, request, answer) : answer({});
  }

  // ---- Removals

  void on(const pb::WriteMarker& request, const Reply<pb::Applied>& answer) {
    const StoreCachePointer cache = find(request.cache());
    cache ? parts_->removals.write_marker(cache, request, answer) : answer.fail(Code::unreachable);
  }

  void on(const messages::MarkersApplied& notice) {
    if (const auto cache = find(notice.cache)) parts_->removals.hear(*cache, notice);
  }

  // ---- The node

  void on(messages::CheckStore request, const Reply<>& answer) {
    state().wait(
        request.timeout, [this] { return parts_->removals.has_polled(); },
        [this, answer] { answer(messages::status_reply(state().health)); });
  }

  void on(messages::DrainStore request, const Reply<>& answer) {
    state().is_draining = true;
    state().wait(
        request.timeout,
        [this] { return parts_->uploads.backlog() == 0 || !state().availability(); },
        [answer] { answer({}); });
  }

  void on(messages::Tick) {
    parts_->removals.advance();
    parts_->reads.advance();
    parts_->uploads.advance();
    parts_->survey.advance();
    update_counters();
    state().wake_waiters();
  }

 private:
  struct Parts {
    Parts(Store& actor, StoreSetup setup, const core::store::ReadLimits& limits)
        : state(actor, std::move(setup)),
          survey(state),
          removals(state, std::bind_front(&StoreSurvey::follow, &survey)),
          reads(state, survey, limits, [this] { removals.poll_soon(); }),
          uploads(state, survey, removals) {}

    StoreState state;
    StoreSurvey survey;
    StoreRemovals removals;
    StoreReads reads;
    StoreUploads uploads;
  };

  void on_start() override { tick_soon(); }
  void on_exit() override { parts_.reset(); }

  StoreState& state() { return parts_->state; }

  StoreCachePointer find(std::uint32_t cache) {
    const auto found = state().caches.find(static_cast<core::CacheId>(cache));
    return found == state().caches.end() ? nullptr : found->second;
  }

  /// The markers come first, so that an old reset does not void the caller's first operations.
  void await_index(const StoreCachePointer& cache, const pb::Context& context,
                   const Reply<pb::Codes>& answer) {
    const auto is_over = [this, cache] {
      return (parts_->survey.has_indexed(*cache) && cache->has_applied_log()) ||
             !state().availability() || !parts_->survey.status() || state().is_draining;
    };
    state().wait(messages::remaining(messages::shortened(context)), is_over,
                 [answer] { answer({}); });
  }

  void update_counters() {
    std::uint64_t parts = 0;
    for (const auto& [id, cache] : state().caches) parts += cache->index.size();
    state().counters().store_parts.set(parts);
    state().counters().is_store_usable = parts_->removals.has_polled() && state().availability();
  }

  /// Empty once the actor has ended.
  std::optional<Parts> parts_;
};

}  // namespace

StoreRoute spawn_store(caf::actor_system& system, StoreSetup setup) {
  const core::Budget budget(setup.memory->bytes().size());
  const core::store::ReadLimits limits{budget.store_range_bytes(), budget.store_window_bytes(),
                                       core::Budget::store_window_blocks(setup.max_blocks)};
  std::string url = setup.url;
  return {spawn<Store>(system, Placement::scheduler, std::move(setup), limits), limits,
          std::move(url)};
}

}  // namespace kvactor::actors
