#include "app/http/memory_budget.hpp"

#include <algorithm>

#include <malloc.h>

namespace kvactor::app::http {

MemoryBudget::Share MemoryBudget::take(std::uint64_t size_bytes,
                                       std::chrono::milliseconds timeout) {
  if (size_bytes <= free_bytes_) return {this, [](MemoryBudget* /*budget*/) {}};
  size_bytes = std::min(size_bytes, total_bytes_);
  {
    std::unique_lock lock(mutex_);
    const auto place = waiting_.insert(waiting_.end(), size_bytes);
    const bool has_room = changed_.wait_for(lock, timeout, [&] {
      return place == waiting_.begin() && taken_bytes_ + size_bytes <= total_bytes_;
    });
    waiting_.erase(place);
    changed_.notify_all();
    if (!has_room) return nullptr;
    taken_bytes_ += size_bytes;
  }
  return {this, [size_bytes](MemoryBudget* budget) { budget->give_back(size_bytes); }};
}

void MemoryBudget::give_back(std::uint64_t size_bytes) {
  // glibc keeps what a thread has freed in that thread's heap, where the next one cannot use it.
  if (size_bytes >= total_bytes_ / 4) malloc_trim(0);
  const std::lock_guard lock(mutex_);
  taken_bytes_ -= size_bytes;
  changed_.notify_all();
}

}  // namespace kvactor::app::http
