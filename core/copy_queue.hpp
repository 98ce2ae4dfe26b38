#pragma once

#include <map>
#include <memory>
#include <optional>

#include "core/copy_job.hpp"

namespace kvactor::core {

/// One lane's jobs, the most urgent first: loads before saves, each by deadline.
class CopyQueue {
 public:
  struct Turn {
    std::shared_ptr<CopyJob> job;
    CopyJob::Chunk chunk;
  };

  void push(std::shared_ptr<CopyJob> job);

  [[nodiscard]] bool empty() const { return loads_.empty() && saves_.empty(); }

  /// For a lane that cannot take anything: a job that it keeps counts against the limits.
  void forget_spent();

  /// Takes a chunk from the job whose turn it is, and forgets the jobs that have none left.
  std::optional<Turn> take(Time now, std::uint64_t chunk_bytes = CopyPlan::chunk_bytes);

 private:
  using Jobs = std::multimap<Time, std::shared_ptr<CopyJob>>;

  Jobs loads_;
  Jobs saves_;
  unsigned loads_since_save_ = 0;
};

}  // namespace kvactor::core
