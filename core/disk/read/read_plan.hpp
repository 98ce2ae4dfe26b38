#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <absl/container/inlined_vector.h>

namespace kvactor::core::disk {

/// The reads that a load has yet to begin.
struct ReadDemand {
  /// Until its deadline.
  double seconds_left = 0;
  /// By disk: how long they would keep it busy.
  absl::InlinedVector<double, 4> seconds;
};

enum class ReadVerdict : std::uint8_t { read, wait, shed };

/// Decides which loads take turns at the disks, given those with the earliest deadlines first.
///
/// If all did, overload would make every one of them late. So only as many read as are done by the
/// first of their deadlines. Each of the others waits if it could still finish after those before
/// it, and is shed otherwise. If no load can finish, the last reads what it can.
std::vector<ReadVerdict> plan_reads(std::span<const ReadDemand> loads);

}  // namespace kvactor::core::disk
