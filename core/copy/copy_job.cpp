#include "core/copy/copy_job.hpp"

#include <utility>

namespace kvactor::core {

CopyJob::CopyJob(CopyPlan plan, Time deadline, Watcher watcher, std::shared_ptr<void> keep_alive,
                 std::string label)
    : keep_alive_(std::move(keep_alive)),
      plan_(std::move(plan)),
      deadline_(deadline),
      label_(std::move(label)),
      watcher_(std::make_shared<const Watcher>(std::move(watcher))),
      next_(plan_.begin()) {}

std::optional<CopyJob::Chunk> CopyJob::take(Time now, std::uint64_t chunk_bytes) {
  std::unique_lock lock(mutex_);
  if (!watcher_ || failure_ != Code::ok || next_ == plan_.end()) return std::nullopt;
  failure_ = now >= deadline_ ? Code::sdk_timeout : watcher_->interrupted();
  if (failure_ != Code::ok) {
    end_if_idle(std::move(lock));
    return std::nullopt;
  }
  const Chunk chunk = plan_.chunk_at(next_, chunk_bytes);
  copying_.push_back(chunk.from);
  next_ = chunk.to;
  taken_bytes_ += chunk.size_bytes;
  return chunk;
}

bool CopyJob::is_exhausted() {
  const std::lock_guard lock(mutex_);
  return failure_ != Code::ok || next_ == plan_.end();
}

void CopyJob::queued(const Chunk& chunk, Code code, std::shared_ptr<const GpuEvent> event) {
  std::unique_lock lock(mutex_);
  if (failure_ == Code::ok) failure_ = code;
  if (failure_ != Code::ok) return;
  const std::shared_ptr<const Watcher> watcher = watcher_;
  lock.unlock();
  watcher->advanced(chunk.to.layer, std::move(event));
}

void CopyJob::finish(const Chunk& chunk, Code code) {
  std::unique_lock lock(mutex_);
  std::erase(copying_, chunk.from);
  if (failure_ == Code::ok) failure_ = code;
  const std::uint32_t layers = (copying_.empty() ? next_ : copying_.front()).layer;
  if (failure_ == Code::ok && layers > layers_done_) {
    layers_done_ = layers;
    const std::shared_ptr<const Watcher> watcher = watcher_;
    lock.unlock();
    watcher->advanced(layers, nullptr);
    lock.lock();
  }
  if (failure_ != Code::ok || next_ == plan_.end()) end_if_idle(std::move(lock));
}

void CopyJob::abandon(std::function<void()> released) {
  std::unique_lock lock(mutex_);
  if (failure_ == Code::ok) failure_ = Code::cancelled;
  released_ = std::move(released);
  end_if_idle(std::move(lock));
}

void CopyJob::end_if_idle(std::unique_lock<std::mutex> lock) {
  if (!copying_.empty()) return;
  const std::shared_ptr<const Watcher> watcher = std::move(watcher_);
  const std::function<void()> released = std::exchange(released_, {});
  const Code code = failure_;
  lock.unlock();
  if (released) {
    released();
  } else if (watcher) {
    watcher->ended(code);
  }
}

}  // namespace kvactor::core
