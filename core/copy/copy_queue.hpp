#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include <absl/functional/function_ref.h>

#include "core/copy/copy_job.hpp"

namespace kvactor::core {

/// One lane's jobs, the most urgent first: loads before saves, each by deadline.
///
/// Under overload, that order alone would begin every job just too late to finish it. So a job that
/// is unlikely to finish is begun only if there is no other.
class CopyQueue {
 public:
  struct Turn {
    std::shared_ptr<CopyJob> job;
    CopyJob::Chunk chunk;
  };

  void push(std::shared_ptr<CopyJob> job, Time now);

  [[nodiscard]] bool empty() const { return loads_.jobs.empty() && saves_.jobs.empty(); }

  /// Drops the jobs that have no chunk left. A lane that cannot call `take` must call this, since a
  /// job that stays queued counts against the admission limits.
  void drop_exhausted();

  /// Takes a chunk from the job whose turn it is, and drops the jobs that have none left.
  /// `chunk_bytes` returns the largest chunk for a job's grant.
  std::optional<Turn> take(Time now, absl::FunctionRef<std::uint64_t(const Grant&)> chunk_bytes);
  std::optional<Turn> take(Time now) {
    return take(now, [](const Grant& /*grant*/) { return CopyPlan::chunk_bytes; });
  }

 private:
  /// Estimates the copy rate, from how far recent jobs advanced on all their lanes between two
  /// turns on this lane.
  class Pace {
   public:
    /// Call this when a chunk has just been taken from `job`.
    void note_turn(const CopyJob& job, Time now);
    void end_job() { job_ = nullptr; }
    /// Returns 0 until a rate has been measured.
    [[nodiscard]] double seconds_for(std::uint64_t size_bytes) const;

   private:
    const CopyJob* job_ = nullptr;
    Time last_turn_{};
    std::uint64_t last_taken_bytes_ = 0;
    double recent_bytes_ = 0;
    double recent_seconds_ = 0;
  };

  struct Waiting {
    std::shared_ptr<CopyJob> job;
    Time since;
  };
  using Jobs = std::multimap<Time, Waiting>;

  /// The jobs of one direction.
  struct JobQueue {
    Jobs jobs;
    Pace pace;

    /// Picks the job whose turn it is. Requires that there is a job.
    Jobs::iterator next(Time now);
  };

  JobQueue loads_;
  JobQueue saves_;
  unsigned loads_since_save_ = 0;
};

}  // namespace kvactor::core
