#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/disk/disks.hpp"

namespace kvactor::core::disk {

/// Chooses the disk for each write, so that the disks are filled in proportion to their room.
///
/// The turn is that of the disk which has been given the smallest share of its room. While that one
/// is busy, the others may get a little ahead. A disk that lags or fails is not waited for at all,
/// and is not owed what it has missed.
class Placer {
 public:
  /// The most writes that one disk has in flight.
  static constexpr std::size_t max_writes = 16;

  struct Choice {
    Space::Verdict verdict = Space::Verdict::wait;
    /// Set if the verdict is `granted`.
    Disk* disk = nullptr;
    /// Set if no disk can take the write.
    Errno error = 0;
  };

  /// `spills_bytes` is the budget of all disks together.
  Placer(const Disks& disks, std::uint64_t spills_bytes);

  /// Finds a disk that has this room now, and starts making room on those whose turn is near.
  Choice choose(CacheId cache, const Space::Need& need);
  /// The most that a write may take which begins on this disk now, unless its first part is larger.
  [[nodiscard]] std::uint64_t allowance_bytes(const Disk& disk) const;
  void started(Disk& disk, std::uint64_t size_bytes);
  void ended(const Disk& disk, std::uint64_t size_bytes);

 private:
  struct Lane {
    /// What it has been given, as a multiple of its room.
    double fill = 0;
    std::size_t writes = 0;
    std::uint64_t writing_bytes = 0;
    /// After it has found no room, it is passed over until then, with this result.
    Time rests_until{};
    Choice refusal{};
  };

  [[nodiscard]] bool is_busy(Disk& disk) const;
  Choice ask(Disk& disk, const Space::Need& need);
  [[nodiscard]] bool lags(Disk& disk) const;

  const Disks& disks_;
  /// With several disks, this keeps one that hangs from pinning the others' share of the pool.
  const std::uint64_t max_writing_bytes_;
  /// By the disk's index.
  std::vector<Lane> lanes_;
};

}  // namespace kvactor::core::disk
