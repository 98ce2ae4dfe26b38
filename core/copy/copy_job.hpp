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

/// One copy in progress. Several lanes (the copy streams of one device) share the job, and each
/// takes the next chunk of its plan when it is free.
///
/// The job keeps the promise that a caller's buffers are never touched after completion: a lane
/// touches memory only between `take` and `finish`, and the job ends only when no lane is between
/// the two.
class CopyJob {
 public:
  using Chunk = CopyPlan::Chunk;

  /// Callbacks that the lanes call. The job destroys them when it ends.
  struct Watcher {
    /// Returns `ok`, or the reason to stop. Called before each chunk, under the job's lock.
    std::function<Code()> interrupted;
    /// Reports layers, as for `LayerProgress::advance`. Calls without an event may come out of
    /// order.
    std::function<void(std::uint32_t, std::shared_ptr<const GpuEvent>)> advanced;
    /// Reports that everything is copied, or why not. Either way no lane touches memory again.
    std::function<void(Code)> ended;
  };

  /// `keep_alive` lives as long as any lane still has the job in its mailbox or queue.
  CopyJob(CopyPlan plan, Time deadline, Watcher watcher, std::shared_ptr<void> keep_alive = {},
          std::string label = {});

  [[nodiscard]] const CopyPlan& plan() const { return plan_; }
  [[nodiscard]] Time deadline() const { return deadline_; }
  /// The name under which a profiler shows the job.
  [[nodiscard]] const std::string& label() const { return label_; }

  /// The bytes that all lanes together have taken so far.
  [[nodiscard]] std::uint64_t taken_bytes() const { return taken_bytes_; }
  /// Whether `take` will never give another chunk.
  [[nodiscard]] bool is_exhausted();

  /// The next chunk, or nothing if the lane is done with this job.
  std::optional<Chunk> take(Time now, std::uint64_t chunk_bytes = CopyPlan::chunk_bytes);
  /// For a GPU job, which has one lane: reports that the chunk is queued ahead of `event`, or that
  /// queueing it has failed.
  void queued(const Chunk& chunk, Code code, std::shared_ptr<const GpuEvent> event);
  void finish(const Chunk& chunk, Code code);

  /// Stops handing out chunks. Once no chunk is being copied, calls `released` instead of
  /// `Watcher::ended`: at once, or on the lane that finishes last.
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
