#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "core/disk/committer.hpp"
#include "core/disk/fetcher.hpp"
#include "core/disk/evacuator.hpp"
#include "core/disk/spiller.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// What a node's disk tier is started from.
struct Setup {
  Devices devices;
  std::unique_ptr<Catalog> catalog;
  std::uint64_t capacity_bytes = 0;
  /// Each has a credit while it waits, and a disk that hangs must leave others theirs.
  std::uint64_t max_flushes = 1;
};

/// The disk behind a pool. Both belong to one actor, so the directory hears of one holder: a part
/// is evicted when neither has it.
///
/// Calls only take note. The owner calls `advance` after them, and after each posted function.
class Tier final : private Store::Backing {
 public:
  struct Flush {
    /// For `abandon`.
    LeaseId id = 0;
    CacheId cache = 0;
    /// Otherwise it waits only for removals and resets.
    bool with_spills = true;
    /// With the cache's spills that were dropped since its last such flush that succeeded.
    std::function<void(const Status&, std::uint64_t dropped_parts)> then;
  };

  Tier(Store& store, Setup setup, Io::Post post);
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  ~Tier() override { store_.set_backing(nullptr); }

  void add_cache(CacheId cache, const Key& identity, std::size_t parts);
  [[nodiscard]] Catalog& catalog() { return *catalog_; }
  [[nodiscard]] Fetcher& fetcher() { return fetcher_; }
  [[nodiscard]] const Space& space() const { return space_; }

  /// The blocks among `items`, apart from the `granted` ones, whose parts are all in either tier.
  std::vector<Item> within_reach(CacheId cache, std::span<const Item> items,
                                 std::span<const Item> granted);

  void flush(Flush flush);
  /// Ends a fetch or a flush early, without an answer.
  void abandon(LeaseId id);
  /// No more writes of data begin.
  void stop_spilling();

  /// Starts what can be started. Returns whether there is more to do at once.
  bool advance();
  /// Answers the loads whose blocks have arrived. The directory should first hear of any that were
  /// lost, so that the next match misses. Returns whether that has freed room.
  bool deliver() { return fetcher_.deliver(); }

  /// For a shutdown, after each `advance`: whether nothing is in flight or left to do.
  bool wind_down();
  [[nodiscard]] std::size_t open_requests() const { return fetcher_.fetches() + waits_.size(); }

 private:
  struct Wait {
    Flush flush;
    Spiller::Ticket ticket = 0;
    Errno error = 0;
    bool is_in_commit = false;
  };

  void stored(EntryId id) override;
  void used(std::span<const EntryId> entries) override;
  bool holds(EntryId id) override { return position_of(id) != nowhere; }
  bool evicting(EntryId id) override;
  [[nodiscard]] bool shields(EntryId id) const override { return spiller_.shields(id); }
  [[nodiscard]] bool is_busy() const override;

  Position position_of(EntryId id);
  /// `commit_error` is that of the commit that has caused them, or 0.
  void take_losses(Errno commit_error = 0);
  void count_dropped(CacheId cache);
  void commit();
  void committed(Errno error);
  void answer(const Wait& wait, Errno error);

  Store& store_;
  Inventory& inventory_;
  std::unique_ptr<Catalog> catalog_;
  Io io_;
  Space space_;
  Committer committer_;
  Spiller spiller_;
  Fetcher fetcher_;
  Rescuer rescuer_;

  const std::uint64_t max_flushes_;
  std::list<Wait> waits_;
  /// By cache.
  std::vector<std::uint64_t> dropped_parts_;
  /// Commits and the making of room take turns, so that neither starves.
  bool has_just_committed_ = false;
  bool is_spilling_ = true;
};

}  // namespace kvactor::core::disk
