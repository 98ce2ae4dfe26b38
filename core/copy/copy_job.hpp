#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/admission/deadlines.hpp"
#include "core/copy/copy_plan.hpp"
#include "core/devices/gpu.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// A plan that several lanes copy together, each taking the next chunk when it is free.
///
/// This is where "hands off" is kept: memory is touched only between `take` and `finish`, and
/// whoever ends the job is told when no lane is between the two.
class CopyJob {
 public:
  using Chunk = CopyPlan::Chunk;

  /// Lanes call these. They are let go when the job ends.
  struct Watcher {
    /// `ok`, or why to stop. Asked before each chunk, under the job's lock.
    std::function<Code()> interrupted;
    /// See `LayerProgress::advance`. Calls without an event may overtake each other.
    std::function<void(std::uint32_t, std::shared_ptr<const GpuEvent>)> advanced;
    /// Everything is copied, or the code says why not. Either way no lane touches memory again.
    std::function<void(Code)> ended;
  };

  /// `keep_alive` lives as long as any lane still has the job in its mailbox or queue.
  CopyJob(CopyPlan plan, Time deadline, Watcher watcher, std::shared_ptr<void> keep_alive = {},
          std::string label = {});

  [[nodiscard]] const CopyPlan& plan() const { return plan_; }
  [[nodiscard]] Time deadline() const { return deadline_; }
  /// For a profiler: whose work it is.
  [[nodiscard]] const std::string& label() const { return label_; }

  /// By all lanes together.
  [[nodiscard]] std::uint64_t taken_bytes() const { return taken_bytes_; }
  /// Whether `take` will never give another chunk.
  [[nodiscard]] bool is_exhausted();

  /// The next chunk, or nothing if the lane is done with this job.
  std::optional<Chunk> take(Time now, std::uint64_t chunk_bytes = CopyPlan::chunk_bytes);
  /// The one lane of a GPU job has queued the chunk, before `event`, or has failed to.
  void queued(const Chunk& chunk, Code code, std::shared_ptr<const GpuEvent> event);
  void finish(const Chunk& chunk, Code code);

  /// Hands out no more chunks, and calls `released` instead of `Watcher::ended` once none is being
  /// copied: at once, or on the lane that finishes last.
  void abandon(std::function<void()> released);

 private:
  void end_if_idle(std::unique_lock<std::mutex> lock);

  const std::shared_ptr<void> keep_alive_;
  const CopyPlan plan_;
  const Time deadline_;
  const std::string label_;

  std::atomic<std::uint64_t> taken_bytes_ = 0;
  std::mutex mutex_;
  std::shared_ptr<const Watcher> watcher_;
  std::function<void()> released_;
  CopyPlan::Position next_;
  /// Where the chunks that are being copied start, ascending.
  std::vector<CopyPlan::Position> copying_;
  std::uint32_t layers_done_ = 0;
  Code failure_ = Code::ok;
};

}  // namespace kvactor::core
