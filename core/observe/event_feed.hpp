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

/// Takes a cache's events to its subscribers. Any thread may call it, and none waits for a reader.
class EventFeed {
 public:
  using Queue = std::list<LossyQueue<BlockEvent>>::iterator;
  /// Sleeps on the condition until the function holds, or the reader has had enough.
  using Wait = std::function<void(std::unique_lock<std::mutex>&, std::condition_variable&,
                                  const std::function<bool()>&)>;

  static constexpr std::size_t max_subscribers = 64;

  [[nodiscard]] bool is_wanted() const { return is_wanted_.load(std::memory_order_relaxed); }
  void publish(std::span<const BlockEvent> events);
  /// Nothing more will come.
  void close();

  Result<Queue> subscribe(std::size_t capacity);
  /// The queue takes nothing more.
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
