#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <span>

#include "core/observe/lossy_queue.hpp"
#include "kvactor/events.hpp"

namespace kvactor::core {

/// Delivers a cache's events to its subscribers, and owns a bounded queue for each. Thread-safe,
/// and publishing never waits for a reader.
class EventFeed {
 public:
  using Queue = std::list<LossyQueue<BlockEvent>>::iterator;
  /// Sleeps on the condition variable until the predicate holds or the reader's timeout passes.
  using Wait = std::function<void(std::unique_lock<std::mutex>&, std::condition_variable&,
                                  const std::function<bool()>&)>;

  static constexpr std::size_t max_subscribers = 64;

  [[nodiscard]] bool is_wanted() const { return is_wanted_.load(std::memory_order_relaxed); }
  void publish(std::span<const BlockEvent> events);
  /// Ends the feed. Readers get `shut_down` once they have emptied their queues.
  void close();

  Result<Queue> subscribe(std::size_t capacity);
  /// Drops one queue's events and ends it. Its readers get `cancelled`.
  void close(Queue queue);
  void unsubscribe(Queue queue);
  Result<BlockEvents> next(Queue queue, const Wait& wait);

 private:
  std::atomic<bool> is_wanted_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<LossyQueue<BlockEvent>> queues_;
  bool is_closed_ = false;
};

}  // namespace kvactor::core
