#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <utility>

namespace kvactor::bench {

/// A thread that repeats `step`, at least once, until it is stopped. It puts a second load on the
/// cache.
class Background {
 public:
  explicit Background(std::function<void()> step)
      : done_(std::async(std::launch::async, [this, step = std::move(step)] {
          step();
          while (!stopping_) step();
        })) {}
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() { stopping_ = true; }

  /// Waits for the last step, and throws what a step threw.
  void finish() {
    stopping_ = true;
    done_.get();
  }

 private:
  std::atomic<bool> stopping_ = false;
  // Last, because its destructor joins the thread.
  std::future<void> done_;
};

}  // namespace kvactor::bench
