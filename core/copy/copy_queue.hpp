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

  /// For a lane that cannot take anything: a job that it keeps counts against the limits.
  void drop_exhausted();

  /// Takes a chunk from the job whose turn it is, and forgets the jobs that have none left.
  /// `chunk_bytes` says how large a chunk of a job's grant may be.
  std::optional<Turn> take(Time now, absl::FunctionRef<std::uint64_t(const Grant&)> chunk_bytes);
  std::optional<Turn> take(Time now) {
    return take(now, [](const Grant& /*grant*/) { return CopyPlan::chunk_bytes; });
  }

 private:
  /// How fast recent jobs advanced, on all their lanes, from one turn here to the next.
  class Pace {
   public:
    /// `job` has just given a chunk.
    void note_turn(const CopyJob& job, Time now);
    void end_job() { job_ = nullptr; }
    /// 0 until something is known.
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

    /// There must be one.
    Jobs::iterator next(Time now);
  };

  JobQueue loads_;
  JobQueue saves_;
  unsigned loads_since_save_ = 0;
};

}  // namespace kvactor::core
