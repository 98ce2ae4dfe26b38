#include "core/disk/io/health.hpp"

#include <algorithm>
#include <utility>

#include "core/disk/io/io.hpp"

namespace kvactor::core::disk {
namespace {

/// The weight that earlier I/Os keep with each new one.
constexpr double io_memory = 63.0 / 64;
constexpr int ticks_to_lag = 2;
constexpr int io_ticks_to_hang = std::chrono::seconds(2) / Health::tick_pause;
/// A sync may take seconds on a disk that works.
constexpr int task_ticks_to_hang = std::chrono::seconds(10) / Health::tick_pause;
/// A patch of bad sectors fails several reads in a row, and costs only the records on it.
constexpr int max_failed_reads = 16;
constexpr int max_failed_writes = 4;

}  // namespace

void Health::io_started(Access access, Time now) {
  Traffic& traffic = traffic_.at(static_cast<std::size_t>(access));
  if (traffic.in_flight++ != 0) return;
  traffic.since = traffic.busy_since = now;
  traffic.busy_bytes = 0;
}

void Health::io_ended(Access access, std::uint64_t size_bytes, Errno error, bool had_company,
                      Time now) {
  Traffic& traffic = traffic_.at(static_cast<std::size_t>(access));
  --traffic.in_flight;
  silent_io_ticks_ = 0;
  if (error == 0 && had_company) {
    traffic.recent_bytes = traffic.recent_bytes * io_memory + static_cast<double>(size_bytes);
    traffic.recent_seconds = traffic.recent_seconds * io_memory +
                             std::chrono::duration<double>(now - traffic.since).count();
  }
  traffic.since = now;
  if (error == 0) traffic.busy_bytes += size_bytes;
  // A disk is at least as fast as it has just been. Otherwise the pace of one stall would last for
  // as long as the disk is not kept busy again.
  if (traffic.in_flight == 0 && traffic.busy_bytes != 0) {
    const double pace = std::chrono::duration<double>(now - traffic.busy_since).count() /
                        static_cast<double>(traffic.busy_bytes);
    traffic.recent_seconds = std::min(traffic.recent_seconds, pace * traffic.recent_bytes);
  }
  if (error <= 0) traffic.failures = 0;
  if (error <= 0 || is_out_of_space(error)) return;
  const int most = access == Access::read ? max_failed_reads : max_failed_writes;
  if (++traffic.failures >= most) failure_ = error;
}

void Health::task_ended() {
  has_task_ = false;
  silent_task_ticks_ = 0;
}

void Health::note_commit(Errno error) {
  failed_commits_ = error == 0 ? 0 : failed_commits_ + 1;
  if (failed_commits_ >= max_failed_writes) failure_ = error;
}

/// Creating a region makes several attempts itself, so two failures are enough.
void Health::note_creation(Errno error) {
  const bool has_failed = error != 0 && !is_out_of_space(error);
  if (std::exchange(has_creation_failed_, has_failed) && has_failed) failure_ = error;
}

void Health::tick() {
  if (has_io()) ++silent_io_ticks_;
  if (has_task_) ++silent_task_ticks_;
}

double Health::seconds_per_byte(Access access) const {
  const Traffic& traffic = traffic_.at(static_cast<std::size_t>(access));
  return traffic.recent_bytes == 0 ? 0 : traffic.recent_seconds / traffic.recent_bytes;
}

bool Health::lags() const {
  return std::max(silent_io_ticks_, silent_task_ticks_) >= ticks_to_lag;
}

bool Health::hangs() const {
  return silent_io_ticks_ >= io_ticks_to_hang || silent_task_ticks_ >= task_ticks_to_hang;
}

}  // namespace kvactor::core::disk
