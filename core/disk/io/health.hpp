#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "core/admission/deadlines.hpp"
#include "core/disk/io/device.hpp"

namespace kvactor::core::disk {

/// What one disk's answers say of it: how fast it is, and whether it lags, hangs or keeps failing.
///
/// Silence is counted in calls of `tick`, and not in time. So a process that has been frozen does
/// not take its disks for hung when it wakes.
class Health {
 public:
  static constexpr Duration tick_pause = std::chrono::milliseconds(50);

  void io_started(Access access, Time now);
  /// Only an I/O that `had_company` can make the pace slower, since a disk that had nothing else to
  /// do shows its latency and not its speed.
  void io_ended(Access access, std::uint64_t size_bytes, Errno error, bool had_company, Time now);
  void task_started() { has_task_ = true; }
  void task_ended();
  /// A commit has failed, or with 0, a durable one has succeeded.
  void note_commit(Errno error);
  void note_creation(Errno error);
  void tick();

  [[nodiscard]] bool is_idle() const { return !has_task_ && !has_io(); }
  /// 0 until it has been measured.
  [[nodiscard]] double seconds_per_byte(Access access) const;
  [[nodiscard]] bool lags() const;
  /// Whether a commit has failed since the last durable one that succeeded.
  [[nodiscard]] bool is_doubtful() const { return failed_commits_ != 0; }
  [[nodiscard]] bool hangs() const;
  /// The last error of a disk that keeps failing, or 0.
  [[nodiscard]] Errno failure() const { return failure_; }

 private:
  struct Traffic {
    std::size_t in_flight = 0;
    /// When the last I/O ended, or when the disk was last idle.
    Time since{};
    /// When the disk was last idle, and what it has moved since.
    Time busy_since{};
    std::uint64_t busy_bytes = 0;
    double recent_bytes = 0;
    double recent_seconds = 0;
    /// In a row.
    int failures = 0;
  };

  [[nodiscard]] bool has_io() const { return traffic_[0].in_flight + traffic_[1].in_flight != 0; }

  /// By `Access`.
  std::array<Traffic, 2> traffic_{};
  bool has_task_ = false;
  int silent_io_ticks_ = 0;
  int silent_task_ticks_ = 0;
  int failed_commits_ = 0;
  bool has_creation_failed_ = false;
  Errno failure_ = 0;
};

}  // namespace kvactor::core::disk
