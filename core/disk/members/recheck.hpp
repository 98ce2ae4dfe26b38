#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "core/disk/disks.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// Brings the directories and the shared index up to date about parts that have gained or lost a
/// copy, such as all those of a disk that has left or returned. It takes a batch at a time, and
/// reports what is true by then.
///
/// A part that is saved again while its disk is away later has copies of two writes. A directory
/// names one write, so when the last copy of that is lost, it is told of the other.
class Rechecks {
 public:
  using Found = std::map<CacheId, std::vector<Written>>;

  /// `spill` is called for each part that has lost its last disk, and is in the pool.
  Rechecks(Pool& pool, const Disks& disks, std::function<void(EntryId)> spill)
      : pool_(pool), disks_(disks), spill_(std::move(spill)) {}

  void add_gained(CacheId cache, std::vector<Written> parts);
  void add_lost(CacheId cache, std::vector<Written> parts);
  void remove_cache(CacheId cache);

  void advance();
  [[nodiscard]] bool is_idle() const { return batches_.empty(); }
  [[nodiscard]] bool has_losses() const;
  /// The parts that the directories may lack. They must hear of the pool's evictions first.
  Found take_found();

 private:
  struct Batch {
    CacheId cache = 0;
    bool are_lost = false;
    std::vector<Written> parts;
    std::size_t checked = 0;
  };

  void check(const Batch& batch, const Written& part);

  Pool& pool_;
  const Disks& disks_;
  std::function<void(EntryId)> spill_;
  std::deque<Batch> batches_;
  Found found_;
};

}  // namespace kvactor::core::disk
