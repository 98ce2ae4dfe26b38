#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/disk/committer.hpp"
#include "core/disk/evacuator.hpp"
#include "core/disk/fetcher.hpp"
#include "core/disk/spiller.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// What a node's disk tier is started from.
struct Setup {
  Devices devices;
  std::unique_ptr<Catalog> catalog;
  std::uint64_t capacity_bytes = 0;
  /// A waiting flush holds a credit, so this limit keeps a hung disk from taking all credits.
  std::uint64_t max_flushes = 1;
};

/// The disk tier below a pool. Both belong to one actor, so the directory does not tell them apart:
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
    /// `dropped_parts` counts the cache's dropped spills since its last successful flush of spills.
    std::function<void(const Status&, std::uint64_t dropped_parts)> then;
  };

  Tier(Pool& pool, Setup setup, std::shared_ptr<Completions> completions);
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  ~Tier() override { pool_.set_lower_tier(nullptr); }

  void add_cache(CacheId cache, const Key& identity, std::size_t parts, std::string spec_text);
  [[nodiscard]] Catalog& catalog() { return *catalog_; }
  [[nodiscard]] Fetcher& fetcher() { return fetcher_; }
  [[nodiscard]] const Reader& reader() const { return reader_; }
  [[nodiscard]] const Space& space() const { return space_; }

  void flush(Flush flush);
  /// Ends a fetch or a flush early, without an answer.
  void abandon(LeaseId id);
  /// No more writes of data begin.
  void stop_spilling() { is_spilling_ = false; }

  /// These two take what the queue has posted to `Completions`.
  void finished(PartIo& io);
  void finished(const FileTask& task);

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
    Errno error = 0;
    bool is_in_commit = false;
  };

  void on_stored(EntryId id) override;
  void on_used(std::span<const EntryId> entries) override;
  bool holds(EntryId id) override { return position_of(id) != nowhere; }
  bool on_evict(EntryId id) override;
  [[nodiscard]] bool is_protected(EntryId id) const override { return spiller_.is_protected(id); }
  [[nodiscard]] bool is_busy() const override;

  Position position_of(EntryId id);
  /// Acts on the records that the catalog has lost and the spills that have failed.
  void take_losses();
  void count_dropped(CacheId cache);
  void commit();
  void committed();
  void answer(const PendingFlush& pending, Errno error);

  Pool& pool_;
  Inventory& inventory_;
  std::unique_ptr<Catalog> catalog_;
  Io io_;
  Space space_;
  Committer committer_;
  Spiller spiller_;
  Reader reader_;
  Fetcher fetcher_;
  Evacuator evacuator_;

  const std::uint64_t max_flushes_;
  std::list<PendingFlush> flushes_;
  /// By cache: the spills that were dropped, and that no flush has reported yet.
  std::vector<std::uint64_t> dropped_parts_;
  /// Commits and the making of room take turns, so that neither starves.
  bool has_just_committed_ = false;
  bool is_spilling_ = true;
};

}  // namespace kvactor::core::disk
