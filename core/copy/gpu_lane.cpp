#include "core/copy/gpu_lane.hpp"

#include <algorithm>
#include <new>

namespace kvactor::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration shortest_pause = 25us;
constexpr Duration longest_pause = 2ms;
/// Polling adds at most this share to a wait.
constexpr int pauses_per_wait = 8;

/// While the oldest chunk has taken this long, nothing more is queued. If the GPU has hung, later
/// operations then end as plain timeouts, with their buffers released.
constexpr Duration stalled_after = 20ms;

}  // namespace

Duration pause_after_pinning(Duration took) {
  // With this pause, pinning holds the driver for a hundredth of the time. The pause is capped,
  // since a call that took very long was waiting for something else.
  constexpr int pauses_per_piece = 99;
  return std::min<Duration>(took * pauses_per_piece, 1s);
}

void GpuLane::watch(Watch watch, Time now) {
  watches_.push_back(std::move(watch));
  watch_moved_ = now;
}

std::optional<Time> GpuLane::poll(Time now) {
  finish_chunks(now);
  queue_chunks(now);
  poll_watches(now);
  if (queued_.empty() && watches_.empty()) return std::nullopt;
  const Duration quiet = now - std::max(chunk_moved_, watch_moved_);
  return now + std::clamp(quiet / pauses_per_wait, shortest_pause, longest_pause);
}

void GpuLane::poll_watches(Time now) {
  std::erase_if(watches_, [&](Watch& watch) {
    Code code = watch.interrupted();
    while (code == Code::ok && !watch.events.empty()) {
      const std::optional<Code> reached = watch.events.back()->poll();
      if (!reached) return false;
      code = *reached;
      watch.events.pop_back();
    }
    watch_moved_ = now;
    watch.passed(code);
    return true;
  });
}

void GpuLane::finish_chunks(Time now) {
  while (!queued_.empty()) {
    const std::optional<Code> ended = stream_->poll();
    if (!ended) return;
    queued_.front().job->finish(queued_.front().chunk, *ended);
    queued_.pop_front();
    chunk_moved_ = now;
  }
  is_draining_ = false;
}

void GpuLane::queue_chunks(Time now) {
  if (!queued_.empty() && now - chunk_moved_ >= stalled_after) {
    jobs_.drop_exhausted();
    return;
  }
  if (queued_.empty() && !jobs_.empty()) stream_->prepare();
  while (queued_.size() < GpuStream::max_chunks && !is_draining_) {
    const std::optional<CopyQueue::Turn> turn =
        jobs_.take(now, [this](const Grant& grant) { return stream_->chunk_bytes(grant); });
    if (!turn) return;
    try {
      turn->job->plan().resolve(turn->chunk.from, turn->chunk.to, runs_);
      if (queued_.empty()) chunk_moved_ = now;
      queued_.push_back(*turn);
    } catch (const std::bad_alloc&) {
      turn->job->finish(turn->chunk, Code::out_of_resources);
      continue;
    }
    GpuStream::Queued result = stream_->enqueue(runs_, turn->job->label().c_str());
    is_draining_ = result.code != Code::ok;
    turn->job->queued(turn->chunk, result.code, std::move(result.event));
  }
}

}  // namespace kvactor::core
