#include "core/observe/event_feed.hpp"

#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"

namespace kvactor::core {

void EventFeed::publish(std::span<const BlockEvent> events) {
  const std::lock_guard lock(mutex_);
  for (LossyQueue<BlockEvent>& queue : queues_) {
    for (const BlockEvent& event : events) queue.add(event);
  }
  changed_.notify_all();
}

void EventFeed::close() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  changed_.notify_all();
}

Result<EventFeed::Queue> EventFeed::subscribe(std::size_t capacity) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) return explained(Code::shut_down);
  if (queues_.size() == max_subscribers) {
    return refuse(Code::overloaded, "the cache has its limit of {} subscriptions", max_subscribers);
  }
  is_wanted_ = true;
  return queues_.insert(queues_.end(), LossyQueue<BlockEvent>{capacity});
}

void EventFeed::close(Queue queue) {
  const std::lock_guard lock(mutex_);
  *queue = {};
  changed_.notify_all();
}

void EventFeed::unsubscribe(Queue queue) {
  std::list<LossyQueue<BlockEvent>> gone;
  const std::lock_guard lock(mutex_);
  gone.splice(gone.end(), queues_, queue);
  is_wanted_ = !queues_.empty();
}

Result<BlockEvents> EventFeed::next(Queue queue, const Wait& wait) {
  std::unique_lock lock(mutex_);
  wait(lock, changed_, [&] { return is_closed_ || queue->capacity == 0 || !queue->is_empty(); });
  if (queue->capacity == 0) return Status(Code::cancelled, "the subscription was closed");
  if (is_closed_ && queue->is_empty()) return explained(Code::shut_down);
  LossyQueue<BlockEvent> taken = queue->take();
  lock.unlock();
  const std::uint64_t lost = taken.lost;
  return BlockEvents{std::move(taken).list(), lost};
}

}  // namespace kvactor::core
