#include "core/copy/copy_queue.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/admission/admission.hpp"

namespace kvactor::core {
namespace {

/// The weight that earlier turns keep with each new one.
constexpr double pace_memory = 255.0 / 256;
/// A job is begun only if it would finish with this share of its time in the queue to spare, for
/// its reply and for errors in the estimate. A job that has just arrived needs no margin, so a
/// tight deadline alone never gets it skipped.
constexpr double spare_share = 1.0 / 8;

double seconds_in(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace

void CopyQueue::Pace::note_turn(const CopyJob& job, Time now) {
  const std::uint64_t taken_bytes = job.taken_bytes();
  if (job_ == &job) {
    recent_bytes_ =
        recent_bytes_ * pace_memory + static_cast<double>(taken_bytes - last_taken_bytes_);
    recent_seconds_ = recent_seconds_ * pace_memory + seconds_in(now - last_turn_);
  }
  job_ = &job;
  last_turn_ = now;
  last_taken_bytes_ = taken_bytes;
}

double CopyQueue::Pace::seconds_for(std::uint64_t size_bytes) const {
  return recent_bytes_ == 0 ? 0 : static_cast<double>(size_bytes) * recent_seconds_ / recent_bytes_;
}

CopyQueue::Jobs::iterator CopyQueue::JobQueue::next(Time now) {
  const auto is_due = [&](const Jobs::value_type& entry) {
    const auto& [deadline, waiting] = entry;
    // An expired job gets its turn too, because `take` is what ends it.
    if (deadline <= now || waiting.job->taken_bytes() != 0) return true;
    return pace.seconds_for(waiting.job->plan().total_bytes()) +
               spare_share * seconds_in(now - waiting.since) <=
           seconds_in(deadline - now);
  };
  // If no job can finish in time, the one with the latest deadline has the best chance.
  return std::find_if(jobs.begin(), std::prev(jobs.end()), is_due);
}

void CopyQueue::push(std::shared_ptr<CopyJob> job, Time now) {
  JobQueue& queue = job->plan().direction() == Direction::load ? loads_ : saves_;
  const Time deadline = job->deadline();
  queue.jobs.emplace(deadline, Waiting{std::move(job), now});
}

void CopyQueue::drop_exhausted() {
  for (JobQueue* queue : {&loads_, &saves_}) {
    std::erase_if(queue->jobs, [](const auto& entry) { return entry.second.job->is_exhausted(); });
    queue->pace.end_job();
  }
}

std::optional<CopyQueue::Turn> CopyQueue::take(
    Time now, absl::FunctionRef<std::uint64_t(const Grant&)> chunk_bytes) {
  while (!empty()) {
    const bool saves_turn =
        !saves_.jobs.empty() && (loads_.jobs.empty() || loads_since_save_ >= loads_per_save);
    JobQueue& queue = saves_turn ? saves_ : loads_;
    const auto next = queue.next(now);
    const std::shared_ptr<CopyJob>& job = next->second.job;
    if (const auto chunk = job->take(now, chunk_bytes(job->plan().grant()))) {
      loads_since_save_ = saves_turn || saves_.jobs.empty() ? 0 : loads_since_save_ + 1;
      queue.pace.note_turn(*job, now);
      return Turn{job, *chunk};
    }
    queue.pace.end_job();
    queue.jobs.erase(next);
  }
  return std::nullopt;
}

}  // namespace kvactor::core
