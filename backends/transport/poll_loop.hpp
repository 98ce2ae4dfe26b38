#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <poll.h>

#include "backends/file/posix_file.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends::net {

using Clock = std::chrono::steady_clock;

/// Work on one descriptor, in steps that do not block. A step returns false when the task has
/// ended.
class SocketTask {
 public:
  struct Wait {
    int descriptor = -1;
    short events = POLLIN;
    Clock::time_point deadline = Clock::time_point::max();
  };

  virtual ~SocketTask() = default;

  [[nodiscard]] virtual Wait wait() const = 0;
  /// Called when the descriptor is ready.
  virtual bool advance() = 0;
  /// Called when the deadline has passed, or `advance` has thrown.
  virtual bool expire() = 0;
};

/// A poll loop for the sockets that are not links yet, so that none of them can hold up another.
class PollLoop {
 public:
  static Result<std::shared_ptr<PollLoop>> open();
  explicit PollLoop(Descriptor wake) : wake_(std::move(wake)) {}

  /// Returns after `stop`, having dropped every task and posted call.
  void run();

  /// Any thread may call these two.
  void post(std::function<void()> call);
  void stop();

  /// Only tasks and posted calls may call these two.
  void add(std::shared_ptr<SocketTask> task);
  void remove(const std::shared_ptr<SocketTask>& task);

 private:
  bool run_posted();
  void poll_tasks();
  void wake();

  Descriptor wake_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  bool is_stopped_ = false;
  /// A task that has ended is null until the next round.
  std::vector<std::shared_ptr<SocketTask>> tasks_;
};

}  // namespace kvactor::backends::net
