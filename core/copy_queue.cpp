#include "core/copy_queue.hpp"

#include <utility>

#include "core/admission.hpp"

namespace kvactor::core {

void CopyQueue::push(std::shared_ptr<CopyJob> job) {
  Jobs& jobs = job->plan().direction() == Direction::load ? loads_ : saves_;
  const Time deadline = job->deadline();
  jobs.emplace(deadline, std::move(job));
}

void CopyQueue::forget_spent() {
  for (Jobs* jobs : {&loads_, &saves_}) {
    std::erase_if(*jobs, [](const auto& entry) { return entry.second->is_spent(); });
  }
}

std::optional<CopyQueue::Turn> CopyQueue::take(Time now, std::uint64_t chunk_bytes) {
  while (!empty()) {
    const bool saves_turn =
        !saves_.empty() && (loads_.empty() || loads_since_save_ >= loads_per_save);
    Jobs& jobs = saves_turn ? saves_ : loads_;
    if (const auto chunk = jobs.begin()->second->take(now, chunk_bytes)) {
      loads_since_save_ = saves_turn || saves_.empty() ? 0 : loads_since_save_ + 1;
      return Turn{jobs.begin()->second, *chunk};
    }
    jobs.erase(jobs.begin());
  }
  return std::nullopt;
}

}  // namespace kvactor::core
