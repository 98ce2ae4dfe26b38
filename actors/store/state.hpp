#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "actors/store/workers.hpp"
#include "core/admission/waiters.hpp"
#include "core/store/markers.hpp"
#include "core/store/owed_markers.hpp"
#include "core/store/upload_queue.hpp"

namespace kvactor::actors {

/// How often a node lists the store's markers, and tries again what has failed.
inline constexpr Duration store_poll_pause = std::chrono::seconds(2);
/// A node reads nothing by a listing of markers that began longer ago than this.
inline constexpr Duration store_listing_lifetime = std::chrono::seconds(30);
/// For a request that moves little. A store that takes longer counts as away.
inline constexpr Duration store_request_timeout = std::chrono::seconds(5);
/// For a request that moves blocks.
inline constexpr Duration store_transfer_timeout = std::chrono::minutes(2);

/// What the store actor has of one cache.
struct StoreCache {
  explicit StoreCache(messages::OpenInStore opened)
      : about(std::move(opened)), heard(about.position), applied(about.position) {}

  const messages::OpenInStore about;
  bool is_closed = false;

  core::store::LogPointer log = std::make_shared<core::store::RemovalLog>();
  /// When the listing began that the log is from. Empty before the first.
  std::optional<core::Time> listed_at;
  /// The position that the cluster has come to, and the one that this node's storage has.
  core::store::Position heard;
  core::store::Position applied;
  /// The cluster has come to a position that the log lacks, and no listing has begun since.
  bool is_behind = false;
  /// While it is behind: what the unlisted markers remove, if that is known.
  std::optional<absl::flat_hash_set<core::store::PartKey>> unlisted_removals;
  core::store::OwedMarkers owed;

  core::store::Index index{about.part_bytes.size()};
  core::store::UploadQueue uploads;

  /// Whether the node's tiers have nothing that the log removes, so that they can be uploaded.
  [[nodiscard]] bool has_applied_log() const {
    return listed_at && !is_behind && log->count_at(applied) >= log->end().count;
  }
  /// Whether the item is removed, although the index may not show that yet.
  [[nodiscard]] bool hides(const core::Item& item) const {
    return owed.covers(item) ||
           (unlisted_removals && unlisted_removals->contains(core::store::PartKey(item)));
  }
  [[nodiscard]] std::optional<core::store::Location> find(const core::Item& item) {
    return hides(item) ? std::nullopt : index.find(item);
  }
};
using StoreCachePointer = std::shared_ptr<StoreCache>;

/// What the parts of the store actor share. They only record what is wanted, and call `wake`. The
/// actor's next tick then has each start the work that it can.
class StoreState {
 public:
  StoreState(Actor<messages::StoreActor>& its_actor, StoreSetup its_setup)
      : actor(its_actor), setup(std::move(its_setup)), workers(actor, setup) {}

  Actor<messages::StoreActor>& actor;
  const StoreSetup setup;
  StoreWorkers workers;
  std::map<core::CacheId, StoreCachePointer> caches;
  /// How the last listing of markers has ended, or a read that has failed since.
  Status health;
  /// Set while the markers are being listed or written.
  std::optional<core::Time> polling_since;
  /// The room that the markers of all caches take.
  std::uint64_t markers_bytes = 0;
  /// The node is shutting down.
  bool is_draining = false;

  [[nodiscard]] core::Time now() const { return actor.now(); }
  [[nodiscard]] core::Counters& counters() const { return *setup.counters; }
  void wake() const { actor.tick_soon(); }
  /// Returns whether that time has come, and otherwise sets a tick for it.
  [[nodiscard]] bool is_due(core::Time when) const;

  /// Why the store is taken to be away, or `ok`.
  [[nodiscard]] Status availability() const;
  /// Whether the cache's index has no part that a removal which was `ok` has missed.
  [[nodiscard]] bool is_readable(const StoreCache& cache) const;
  /// Names the store in a failure, and warns of the first with each code.
  Status explain(const char* action, const Status& failure);
  void report_damage(std::uint64_t count);

  /// Calls `then` once `is_ready` holds, or the time is over.
  void wait(Duration timeout, std::function<bool()> is_ready, std::function<void()> then);
  void wake_waiters();

 private:
  core::Waiters waiters_;
  std::set<Code> reported_;
};

}  // namespace kvactor::actors
