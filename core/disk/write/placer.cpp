#include "core/disk/write/placer.hpp"

#include <algorithm>
#include <cerrno>
#include <optional>

#include <absl/container/inlined_vector.h>

namespace kvactor::core::disk {
namespace {

constexpr std::size_t max_writes_beside_reads = 2;
/// A disk lags if another writes this many times as fast.
constexpr double slowness_to_lag = 2;
/// Without this pause, disks that are all full would take turns at looking for room for ever.
constexpr Duration rest_after_refusal = std::chrono::seconds(1);

double share_of_room(Disk& disk, std::uint64_t size_bytes) {
  return static_cast<double>(size_bytes) /
         static_cast<double>(std::max<std::uint64_t>(disk.space().room_bytes(), 1_MiB));
}

/// How far a disk may get ahead of one that is busy. More would make long runs of a prefix on one
/// disk, which a load could not read in parallel.
double max_lead(Disk& disk) {
  return std::min(share_of_room(disk, PartIo::max_bytes / 2), 1.0 / 32);
}

}  // namespace

Placer::Placer(const Disks& disks, std::uint64_t spills_bytes)
    : disks_(disks),
      max_writing_bytes_(disks.listed() == 1 ? UINT64_MAX : spills_bytes / disks.listed()),
      lanes_(disks.listed()) {}

/// Loads go first, so a disk that is reading has fewer writes in flight.
bool Placer::is_busy(Disk& disk) const {
  const Lane& lane = lanes_[disk.index()];
  return !disk.takes_parts || disk.catalog().has_unnoted_epoch() ||
         lane.writes >= (disk.reader().is_idle() ? max_writes : max_writes_beside_reads) ||
         (lane.writes != 0 && lane.writing_bytes >= max_writing_bytes_);
}

bool Placer::lags(Disk& disk) const {
  const auto pace_of = [](Disk& each) {
    return each.io().health().seconds_per_byte(Access::write);
  };
  return !disk.takes_parts || disk.io().health().lags() ||
         std::ranges::any_of(disks_, [&](Disk* other) {
           return pace_of(*other) != 0 && pace_of(disk) > slowness_to_lag * pace_of(*other);
         });
}

Placer::Choice Placer::ask(Disk& disk, const Space::Need& need) {
  Lane& lane = lanes_[disk.index()];
  if (is_busy(disk)) return {};
  if (disks_.size() > 1 && disk.io().now() < lane.rests_until && !disk.space().has_room(need)) {
    return lane.refusal;
  }
  const Space::Verdict verdict = disk.space().find_room(need);
  if (verdict == Space::Verdict::granted) return {verdict, &disk};
  if (verdict == Space::Verdict::wait) return {};
  lane.rests_until = disk.io().now() + rest_after_refusal;
  return lane.refusal = {verdict, nullptr, disk.space().error()};
}

Placer::Choice Placer::choose(CacheId cache, const Space::Need& need) {
  absl::InlinedVector<Disk*, 8> by_turn(disks_.begin(), disks_.end());
  std::ranges::sort(by_turn, {}, [this](Disk* disk) {
    return std::pair(lanes_[disk->index()].fill, disk->index());
  });
  Choice refusal{Space::Verdict::failed, nullptr, EIO};
  bool may_wait = false;
  std::optional<double> awaited_fill;
  for (Disk* disk : by_turn) {
    const double fill = lanes_[disk->index()].fill;
    if (awaited_fill && fill > *awaited_fill + max_lead(*disk)) continue;
    const Space::Need with_text{need.data_bytes,
                                need.cells + disk->catalog().missing_text_cells(cache)};
    const Choice choice = ask(*disk, with_text);
    if (choice.verdict == Space::Verdict::granted) return choice;
    if (choice.verdict == Space::Verdict::wait) {
      may_wait = true;
      if (!awaited_fill && !lags(*disk)) awaited_fill = fill;
    } else if (refusal.verdict != Space::Verdict::too_large) {
      refusal = choice;
    }
  }
  return may_wait ? Choice() : refusal;
}

std::uint64_t Placer::allowance_bytes(const Disk& disk) const {
  return max_writing_bytes_ - std::min(max_writing_bytes_, lanes_[disk.index()].writing_bytes);
}

void Placer::started(Disk& disk, std::uint64_t size_bytes) {
  Lane& lane = lanes_[disk.index()];
  const double least_fill = lane.fill - 2 * max_lead(disk);
  for (Lane& other : lanes_) other.fill = std::max(other.fill, least_fill);
  lane.fill += share_of_room(disk, size_bytes);
  ++lane.writes;
  lane.writing_bytes += size_bytes;
}

void Placer::ended(const Disk& disk, std::uint64_t size_bytes) {
  Lane& lane = lanes_[disk.index()];
  --lane.writes;
  lane.writing_bytes -= size_bytes;
}

}  // namespace kvactor::core::disk
