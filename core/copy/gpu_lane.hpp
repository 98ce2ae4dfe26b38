#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "core/copy/copy_queue.hpp"
#include "core/devices/gpu.hpp"

namespace kvactor::core {

/// Owns one GPU stream and feeds it from a queue of jobs, and waits for callers' events. CUDA has
/// no wait that ends at a deadline, so the stream and the events are polled, less often the longer
/// nothing has happened.
class GpuLane {
 public:
  /// A transfer's wait for its caller's GPU work. The transfer's copies are not queued behind that
  /// work, where they could not be cancelled and might run long after their deadline.
  struct Watch {
    GpuEvents events;
    /// Returns `ok`, or the reason why the transfer no longer waits.
    std::function<Code()> interrupted;
    std::function<void(Code)> passed;
  };

  explicit GpuLane(std::unique_ptr<GpuStream> stream) : stream_(std::move(stream)) {}

  Code prepare() { return stream_->prepare(); }
  void push(std::shared_ptr<CopyJob> job, Time now) { jobs_.push(std::move(job), now); }
  void watch(Watch watch, Time now);

  /// Does the work that is ready. Returns when to poll again, or `nullopt` if there is nothing to
  /// wait for.
  std::optional<Time> poll(Time now);

 private:
  void poll_watches(Time now);
  void finish_chunks(Time now);
  void queue_chunks(Time now);

  std::unique_ptr<GpuStream> stream_;
  CopyQueue jobs_;
  std::list<Watch> watches_;
  std::deque<CopyQueue::Turn> queued_;
  std::vector<Run> runs_;
  /// When the oldest queued chunk became the oldest.
  Time chunk_moved_;
  Time watch_moved_;
  /// A failed chunk ends only when the stream is empty, so nothing is added behind it.
  bool is_draining_ = false;
};

}  // namespace kvactor::core
