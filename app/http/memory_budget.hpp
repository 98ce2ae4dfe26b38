#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

namespace kvactor::app::http {

/// Limits the memory that the server's threads use at once. They get their shares in the order in
/// which they ask.
class MemoryBudget {
 public:
  /// The memory is given back when the last copy of this is destroyed.
  using Share = std::shared_ptr<void>;

  /// A share of up to `free_bytes` is not counted, so small requests never wait behind large ones.
  MemoryBudget(std::uint64_t total_bytes, std::uint64_t free_bytes)
      : total_bytes_(total_bytes), free_bytes_(free_bytes) {}

  /// Waits for room, and returns null after the timeout. A share that is larger than the budget
  /// takes all of it.
  Share take(std::uint64_t size_bytes, std::chrono::milliseconds timeout);

 private:
  void give_back(std::uint64_t size_bytes);

  const std::uint64_t total_bytes_;
  const std::uint64_t free_bytes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t taken_bytes_ = 0;
  /// What each waiting thread has asked for.
  std::list<std::uint64_t> waiting_;
};

}  // namespace kvactor::app::http
