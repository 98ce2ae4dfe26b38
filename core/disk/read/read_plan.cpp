#include "core/disk/read/read_plan.hpp"

#include <algorithm>
#include <cstddef>
#include <limits>

namespace kvactor::core::disk {

std::vector<ReadVerdict> plan_reads(std::span<const ReadDemand> loads) {
  std::vector<ReadVerdict> verdicts;
  if (loads.empty()) return verdicts;
  // By disk: the work of the loads so far, and the least time that any of them has left.
  const std::size_t disks = loads.front().seconds.size();
  std::vector<double> ahead(disks);
  std::vector<double> least_left(disks, std::numeric_limits<double>::infinity());
  for (const ReadDemand& load : loads) {
    ReadVerdict verdict = ReadVerdict::read;
    for (std::size_t disk = 0; disk < disks; ++disk) {
      if (load.seconds[disk] == 0) continue;
      const double end = ahead[disk] + load.seconds[disk];
      if (end > least_left[disk]) verdict = std::max(verdict, ReadVerdict::wait);
      if (end > load.seconds_left) verdict = ReadVerdict::shed;
    }
    verdicts.push_back(verdict);
    for (std::size_t disk = 0; disk < disks && verdict != ReadVerdict::shed; ++disk) {
      if (load.seconds[disk] == 0) continue;
      ahead[disk] += load.seconds[disk];
      least_left[disk] = std::min(least_left[disk], load.seconds_left);
    }
  }
  const auto is_shed = [](ReadVerdict verdict) { return verdict == ReadVerdict::shed; };
  if (std::ranges::all_of(verdicts, is_shed)) verdicts.back() = ReadVerdict::read;
  return verdicts;
}

}  // namespace kvactor::core::disk
