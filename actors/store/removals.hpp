#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>

#include "actors/store/state.hpp"

namespace kvactor::actors {

/// Keeps the logs of removals up to date, writes this node's markers, and has the cluster apply
/// every marker to its own tiers. One call at a time reads or writes the logs.
class StoreRemovals {
 public:
  /// Called when a cache has another log, with the end of the last, and whether it was replaced.
  using Changed = std::function<void(StoreCache&, core::store::Position before, bool is_replaced)>;

  StoreRemovals(StoreState& state, Changed changed) : state_(state), changed_(std::move(changed)) {}

  /// Whether any listing has ended, well or badly.
  [[nodiscard]] bool has_polled() const { return polls_ != 0; }
  /// Counts the listings that have failed.
  [[nodiscard]] std::uint64_t failures() const { return failures_; }
  void poll_soon();
  void hear(StoreCache& cache, const messages::MarkersApplied& notice);
  void write_marker(const StoreCachePointer& cache, const pb::WriteMarker& request,
                    const Reply<pb::Applied>& answer);
  void close(core::CacheId cache) { progress_.erase(cache); }
  void advance();

 private:
  /// A caller's removal or reset.
  struct Call {
    core::store::OwedMarkers::Sequence sequence = 0;
    std::optional<pb::Applied> result{};
  };
  /// How far the cluster is in applying one cache's log.
  struct Progress {
    bool is_applying = false;
    core::Time next_try = core::Time::min();
    std::list<std::weak_ptr<Call>> calls{};
  };

  void poll();
  void polled(const std::map<Key, StoreCachePointer>& caches, core::store::KnownLogs& logs,
              core::Time began);
  void fail_calls(const Status& why);
  void compact(const Key& identity, const core::store::KnownLog& known);
  void apply(const StoreCachePointer& cache, Progress& progress);

  StoreState& state_;
  const Changed changed_;
  std::map<core::CacheId, Progress> progress_;
  core::Time next_poll_ = core::Time::min();
  /// After a failure, owed markers wait for the next listing, unless a caller waits for them.
  bool may_write_ = true;
  /// Caches take turns in writing markers.
  core::CacheId last_writer_ = 0;
  bool has_checked_writes_ = false;
  bool is_compacting_ = false;
  std::uint64_t polls_ = 0;
  std::uint64_t failures_ = 0;
};

}  // namespace kvactor::actors
