#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/devices/direct_read.hpp"
#include "core/disk/tier.hpp"
#include "core/eviction/use_log.hpp"
#include "core/observe/counters.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core {

/// A node's pool and its disk, if it has one, with the requests that wait for either. This is the
/// storage actor's state. It lends slots to loads and saves, and never copies for them.
///
/// Every call is short. Longer work is left to `resume`, which does a little at a time.
class Storage {
 public:
  struct Hooks {
    /// Asks for a call of `resume`, after the requests that are already waiting.
    std::function<void()> resume_soon;
    /// Reports parts that neither tier has any more. This comes before any answer that depends on
    /// it, so that whoever gets a miss finds the directory up to date.
    std::function<void(CacheId, std::span<const Written>)> evicted;
    /// Reports that `close` has finished.
    std::function<void()> closed;
    /// Reports that the pool is filling up, so that `pick_moves` has something to give.
    std::function<void()> crowded = [] {};
    /// The second of these asks for a call of `resume`.
    std::function<Time()> now = [] { return Time(); };
    std::function<void(Time)> resume_by = [](Time) {};
    /// Dates the parts that are saved.
    WallClock wall_clock = [] { return WallTime(); };
    /// Reports parts that have come back with a disk, after the evictions of that moment.
    std::function<void(CacheId, std::uint64_t epoch, std::span<const Written>)> found =
        [](CacheId, std::uint64_t, std::span<const Written>) {};
  };

  using Allocated = std::function<void(Code, Grant)>;

  /// The eviction policy hears of `uses` whenever its order is next needed, and in `resume`.
  Storage(std::unique_ptr<Pool> pool, std::shared_ptr<UseLog> uses,
          std::shared_ptr<Counters> counters, Hooks hooks);
  /// Adds the disk tier. This must come before the first cache.
  void start_disk(disk::Setup setup, std::shared_ptr<disk::Completions> completions);
  /// Calls `then` once the tier has opened its disks, or has waited long enough for them.
  void await_disks(std::function<void(const disk::Supervisor::Started&)> then);
  [[nodiscard]] bool has_disk() const { return disk_.has_value(); }

  // Caches.

  /// `on_disk` are the parts that the cache's directory begins with.
  void add_cache(CacheId cache, const Key& identity, std::span<const std::uint64_t> part_bytes,
                 std::uint64_t epoch, std::span<const Written> on_disk = {},
                 std::string spec_text = {}, std::uint64_t epoch_id = 0);
  /// Calls `done` when the pool has nothing of the cache. The disk keeps its blocks and its epoch.
  void remove_cache(CacheId cache, std::function<void()> done);
  /// What the disk holds of a cache that is not open. Requires a disk.
  disk::Holdings list_holdings(const Key& identity) { return disk_->caches().list(identity); }

  // Loads.

  /// See `Pool::pin` and `disk::Fetcher::begin`. Both return nothing if the epoch has ended.
  std::optional<Grant> pin(LeaseId lease, CacheId cache, std::uint64_t epoch,
                           std::span<const Item> items, bool is_use = true);
  std::optional<std::vector<Item>> fetch(LeaseId id, CacheId cache, std::uint64_t epoch,
                                         std::span<const Item> items, bool may_wait,
                                         Time deadline = Time::max(),
                                         std::span<const std::uint32_t> part_layers = {});
  /// See `disk::Fetcher::collect`.
  void collect(LeaseId fetch, LeaseId lease, disk::Fetcher::Deliver deliver);
  /// See `disk::locate` and `disk::confirm`. Both require a disk.
  Located locate(CacheId cache, std::uint64_t epoch, std::span<const Item> items);
  std::vector<Code> confirm(CacheId cache, std::span<const PartRead> parts);
  /// Ends a lease, a fetch, a flush or the wait for an allocation. A request that is ended in this
  /// way is not answered. See `Pool::release` for the codes.
  std::vector<Code> release(LeaseId id);

  // Writes.

  /// Leases fresh slots. If others hold the room, the request waits for it, or without `may_wait`
  /// fails with `overloaded`.
  void allocate(SlotRequest request, bool may_wait, Allocated answer);
  /// See the functions of `Pool` with these names.
  void park(LeaseId lease);
  void publish(LeaseId lease, WriteId write, std::span<Code> codes);

  // Checksums and origins, for copies in other places. See the functions of `Pool` with these
  // names.

  [[nodiscard]] std::vector<Checksums> checksums(LeaseId lease) const {
    return pool_->checksums(lease);
  }
  void keep_checksums(LeaseId lease, std::vector<Checksums> checksums) {
    pool_->keep_checksums(lease, std::move(checksums));
  }
  [[nodiscard]] std::vector<Origin> origins(LeaseId lease) const { return pool_->origins(lease); }
  void keep_origins(LeaseId lease, std::span<const Origin> origins) {
    pool_->keep_origins(lease, origins);
  }

  // What the eviction policy learns.

  /// See `Pool::protect`.
  void protect(CacheId cache, std::span<const Item> chain, OperationId claimant);
  /// For a use that another node reports.
  void record(const Use& use);
  /// Retains the items for at most `max_retention`, or releases them if `duration` is not positive.
  /// See `Pool::retain` for the codes.
  std::vector<Code> retain(CacheId cache, std::span<const Item> items, RetainerId retainer,
                           Duration duration);

  // Moves between nodes. `Overflow` says what each does.

  /// A node with a disk picks none, since it keeps what its pool evicts.
  std::vector<Move> pick_moves(std::size_t most);
  void settle_move(const Move& move, std::span<const Code> codes);
  void keep(CacheId cache, std::span<const Item> items);

  // Removals and durability.

  void remove(CacheId cache, std::span<const Item> items);
  /// See `disk::Tier::purge`.
  void purge(CacheId cache);
  void reset(CacheId cache, disk::Epoch epoch);
  /// See `disk::Catalog::set_mark`. A mark of another epoch is ignored.
  void set_mark(CacheId cache, std::uint64_t epoch, disk::Mark mark);
  void set_store_position(CacheId cache, disk::Mark position);
  /// See `shared_index::Writer::set_position`.
  void set_position(CacheId cache, std::uint64_t position) {
    shared_index().set_position(cache, position);
  }
  /// Without a disk, a flush succeeds at once.
  void flush(disk::Tier::Flush flush);

  // Driving it.

  /// These two take what the disk's queue has posted.
  void finished(disk::PartIo& io);
  void finished(disk::FileTask& task);
  void resume();
  /// Begins a shutdown, which waits until the disk has written what is queued.
  void close();
  /// Makes that shutdown wait only for the writes in flight. Requires a disk.
  void stop_spilling();

  /// The leases include fetches and flushes.
  [[nodiscard]] PoolUsage usage() const;

 private:
  /// There is at most one for each admitted operation.
  struct WaitingAllocation {
    SlotRequest request;
    bool may_wait = true;
    Allocated answer;
  };

  shared_index::Writer& shared_index() { return pool_->inventory().shared_index(); }
  void apply_uses();
  void apply(const Use& use);
  void expire_retentions();
  bool try_allocate(const WaitingAllocation& allocation);
  void advance_disk();
  void after_disk_progress();
  void after_room_was_freed();
  void finish_removing_caches();
  void report_evictions();
  void report_crowding();
  void update_counters();

  std::unique_ptr<Pool> pool_;
  std::optional<disk::Tier> disk_;
  std::shared_ptr<UseLog> uses_;
  std::shared_ptr<Counters> counters_;
  Hooks hooks_;
  std::set<CacheId> open_caches_;
  std::list<WaitingAllocation> waiting_;
  std::map<CacheId, std::function<void()>> removing_;
  std::function<void(const disk::Supervisor::Started&)> on_disks_started_;
  bool is_closing_ = false;
};

}  // namespace kvactor::core
