#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/disk/members/caches.hpp"
#include "core/disk/read/fetcher.hpp"
#include "core/disk/write/spill_filter.hpp"
#include "core/disk/write/spiller.hpp"
#include "core/model/limits.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// What a node's disk tier is started from.
struct Setup {
  Supervisor::Setup disks;
  std::shared_ptr<Counters> counters;
  /// A waiting flush holds a credit, so this limit keeps a hung disk from taking all credits.
  std::uint64_t max_flushes = 1;
  /// `memory.policy`.
  std::string policy = "adaptive";
  /// Whether a removal is incomplete while a disk that has left `disk.path` is not forgotten. A
  /// cluster that keeps records has a list of its own for that.
  bool answers_for_unlisted = true;
};

/// The disk tier below a pool: one queue of spills and one fetcher, over one or more disks.
///
/// The pool and the tier belong to one actor, so the directory does not tell them apart:
/// a part counts as evicted when neither has it.
///
/// Most calls only record what is wanted. The owner calls `advance` after them to start the work.
class Tier final : private Pool::LowerTier {
 public:
  struct Flush {
    /// The id that `abandon` knows it by.
    LeaseId id = 0;
    CacheId cache = 0;
    /// Whether it waits for spills too, and not only for removals and resets.
    bool with_spills = true;
    /// `dropped_parts` counts the cache's parts that have left the pool unwritten since its last
    /// successful flush of spills.
    /// The status is `incomplete` if removals are durable on every disk but those that are away.
    std::function<void(const Status&, std::uint64_t dropped_parts)> then;
  };
  struct Timer {
    std::function<Time()> now;
    /// Asks for a call of `advance`.
    std::function<void(Time)> advance_by;
  };

  Tier(Pool& pool, Setup setup, std::shared_ptr<Completions> completions, const Timer& timer);
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  ~Tier() override { pool_.set_lower_tier(nullptr); }

  /// See `Supervisor::started`. No cache may be added before that.
  [[nodiscard]] const std::optional<Supervisor::Started>& started() const {
    return supervisor_.started();
  }

  /// See `Caches::add`.
  void add_cache(CacheId cache, Caches::Open open, std::span<const Written> listed);
  void remove(CacheId cache, std::span<const Item> items);
  /// The directory is about to remove all that it has. This covers the parts of a returned disk
  /// that it has not listed yet, and those that it forgets meanwhile because their disk leaves.
  void purge(CacheId cache);
  [[nodiscard]] Caches& caches() { return caches_; }
  [[nodiscard]] bool has_rechecks() const { return !rechecks_.is_idle(); }
  /// See `Rechecks::take_found`.
  Rechecks::Found take_found() { return rechecks_.take_found(); }
  [[nodiscard]] const Disks& disks() const { return disks_; }
  [[nodiscard]] Fetcher& fetcher() { return fetcher_; }
  [[nodiscard]] SpillFilter& filter() { return filter_; }

  void flush(Flush flush);
  /// Ends a fetch or a flush early, without an answer.
  void abandon(LeaseId id);
  /// No more writes of data begin.
  void stop_spilling() { is_spilling_ = false; }

  /// These two take what the queue has posted to `Completions`.
  void finished(PartIo& io);
  void finished(FileTask& task);

  /// Starts what can be started. Returns whether there is more to do at once.
  bool advance();

  /// Call this after each `advance` of a shutdown. Returns true once nothing is left to do.
  bool prepare_to_close();
  [[nodiscard]] std::size_t open_requests() const { return fetcher_.fetches() + flushes_.size(); }

 private:
  struct PendingFlush {
    Flush flush;
    /// The last spill that it waits for.
    Spiller::Sequence sequence = 0;
    /// While declined parts are still being queued for it, `sequence` follows them.
    bool is_queueing = false;
    Errno error = 0;
    /// By index: the disks whose running commit is for it, and those that have done their part.
    std::bitset<max_disks> in_commit{};
    std::bitset<max_disks> done{};
    int repeats = 0;
  };

  void on_stored(EntryId id) override;
  void on_loaded(std::span<const EntryId> entries) override { filter_.on_loaded(entries); }
  void on_claimed(std::span<const EntryId> entries) override { filter_.on_claimed(entries); }
  void on_request(const Request& request) override { filter_.on_request(request); }
  bool holds(EntryId id) override { return static_cast<bool>(place_of(id)); }
  bool on_evict(EntryId id) override;
  [[nodiscard]] bool is_protected(EntryId id) const override { return spiller_.is_protected(id); }
  [[nodiscard]] bool is_busy() const override;

  Place place_of(EntryId id);
  /// Acts on the records that the catalogs have lost and the spills that have failed.
  void take_losses();
  void take_losses(Disk& disk);
  void arrived(Disk& disk, std::map<Key, Holdings>& holdings);
  void left(Disk& disk);
  void spill_again(EntryId id);
  void count_dropped(CacheId cache);
  void commit(Disk& disk);
  void committed(Disk& disk);
  void begin_again(PendingFlush& pending);
  bool answer_flushes();
  void update_counters();
  void answer(const PendingFlush& pending);

  Pool& pool_;
  Inventory& inventory_;
  const std::shared_ptr<Counters> counters_;
  DiskPolicy policy_;
  const std::function<Time()> now_;
  Disks disks_;
  Spiller spiller_;
  SpillFilter filter_;
  Fetcher fetcher_;
  Rechecks rechecks_;
  Supervisor supervisor_;
  Caches caches_;

  const std::uint64_t max_flushes_;
  const bool answers_for_unlisted_;
  std::list<PendingFlush> flushes_;
  /// By cache: the parts that have left the pool unwritten, and that no flush has reported yet.
  std::vector<std::uint64_t> dropped_parts_;
  bool is_spilling_ = true;
};

}  // namespace kvactor::core::disk
