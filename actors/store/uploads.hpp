#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "actors/base/pool_lease.hpp"
#include "actors/store/removals.hpp"
#include "actors/store/survey.hpp"

namespace kvactor::actors {

/// Copies queued parts out of the pool, gathers them in objects, and writes those to the store.
///
/// An object has the position that the node had applied before its parts were pinned. So a marker
/// that comes later covers them, however long the object takes to arrive.
class StoreUploads {
 public:
  StoreUploads(StoreState& state, StoreSurvey& survey, StoreRemovals& removals)
      : state_(state), survey_(survey), removals_(removals) {}

  void offer(StoreCache& cache, const messages::Upload& notice);
  void flush(const StoreCachePointer& cache, const pb::Flush& request,
             const Reply<pb::Flushed>& answer);
  void close(core::CacheId cache);
  [[nodiscard]] std::size_t backlog() const;
  void advance();

 private:
  using Queue = core::store::UploadQueue;

  /// An object, from its first part until it is written.
  struct Outgoing {
    StoreCachePointer cache;
    /// It does not change once it is sealed.
    std::shared_ptr<core::store::Draft> draft;
    /// When it is sealed, however small it is.
    core::Time due;
    std::vector<Queue::Upload> uploads{};
    /// The memory that its chunks take.
    std::uint64_t staged_bytes = 0;
    bool is_being_written = false;
  };
  struct PerCache {
    std::unique_ptr<Outgoing> open{};
    /// The last upload that a flush has waited for.
    Queue::Sequence awaited = 0;
    /// The uploads that were dropped, and that no flush has reported yet.
    std::uint64_t dropped_parts = 0;
  };
  /// Parts that are on their way from the pool or a disk into the cache's open object.
  struct Batch {
    StoreCachePointer cache;
    std::uint64_t epoch = 0;
    /// Item `i` is upload `i`, and a block of its own.
    std::vector<Queue::Upload> uploads{};
    std::vector<core::Item> items{};
    /// For each item `ok` if it is in the object, `voided` if it was removed, or `miss`.
    std::vector<Code> codes{};
    std::shared_ptr<PoolLease> fetch{};
    std::size_t unfetched = 0;
    core::Time fetch_deadline{};
    bool is_late = false;
  };
  using BatchPointer = std::shared_ptr<Batch>;

  [[nodiscard]] std::uint64_t object_bytes() const;
  [[nodiscard]] bool can_upload(const StoreCache& cache) const;
  bool begin_batch(const StoreCachePointer& cache);
  void stage(const BatchPointer& batch, const std::shared_ptr<PoolLease>& lease,
             messages::Leased& leased);
  void fetch_rest(const BatchPointer& batch);
  void end_batch(const Batch& batch);
  void seal(PerCache& own);
  void write_next();
  void finish(const Outgoing& object);
  void count_dropped(core::CacheId cache, std::uint64_t count);

  StoreState& state_;
  StoreSurvey& survey_;
  StoreRemovals& removals_;
  std::map<core::CacheId, PerCache> by_cache_;
  /// One batch at a time is taken, and caches take turns.
  BatchPointer batch_;
  core::CacheId last_taker_ = 0;
  std::list<Outgoing> sealed_;
  std::uint64_t staged_bytes_ = 0;
  core::Time next_write_ = core::Time::min();
  /// How the last write that failed has ended, and how many have.
  Status failure_;
  std::uint64_t failures_ = 0;
  std::size_t flushes_ = 0;
};

}  // namespace kvactor::actors
