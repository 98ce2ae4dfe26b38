#include "backends/transport/poll_loop.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <exception>
#include <thread>
#include <utility>

#include <sys/eventfd.h>

#include "core/devices/system_error.hpp"

namespace kvactor::backends::net {
namespace {

/// Keeps the loop from spinning while memory or descriptors are short.
void back_off() {
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

int milliseconds_until(Clock::time_point deadline) {
  if (deadline == Clock::time_point::max()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT32_MAX));
}

bool step(SocketTask& task, bool is_ready, Clock::time_point now) {
  try {
    if (is_ready && !task.advance()) return false;
    if (now < task.wait().deadline) return true;
  } catch (const std::exception&) {
    return task.expire();
  }
  return task.expire();
}

}  // namespace

Result<std::shared_ptr<PollLoop>> PollLoop::open() {
  Descriptor wake([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (!wake) return core::refuse_errno(errno, Code::out_of_resources, "eventfd");
  return std::make_shared<PollLoop>(std::move(wake));
}

void PollLoop::run() {
  for (bool goes_on = true; goes_on;) {
    try {
      goes_on = run_posted();
      if (goes_on) poll_tasks();
    } catch (const std::exception&) {
      back_off();
    }
  }
  tasks_.clear();
}

void PollLoop::post(std::function<void()> call) {
  const std::lock_guard lock(mutex_);
  if (is_stopped_) return;
  posted_.push_back(std::move(call));
  wake();
}

void PollLoop::stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  wake();
}

void PollLoop::add(std::shared_ptr<SocketTask> task) {
  tasks_.push_back(std::move(task));
}

void PollLoop::remove(const std::shared_ptr<SocketTask>& task) {
  std::ranges::replace(tasks_, task, std::shared_ptr<SocketTask>());
}

bool PollLoop::run_posted() {
  std::vector<std::function<void()>> calls;
  {
    const std::lock_guard lock(mutex_);
    calls.swap(posted_);
    if (is_stopped_) return false;
  }
  for (const auto& call : calls) {
    try {
      call();
    } catch (const std::exception&) {
      back_off();
    }
  }
  return true;
}

void PollLoop::poll_tasks() {
  std::erase(tasks_, nullptr);
  std::vector<pollfd> polled;
  auto deadline = Clock::time_point::max();
  for (const auto& task : tasks_) {
    const SocketTask::Wait wait = task->wait();
    polled.push_back({wait.descriptor, wait.events, 0});
    deadline = std::min(deadline, wait.deadline);
  }
  polled.push_back({wake_.get(), POLLIN, 0});
  if (poll(polled.data(), polled.size(), milliseconds_until(deadline)) < 0 && errno != EINTR) {
    back_off();
  }
  if (eventfd_t count = 0; polled.back().revents != 0) eventfd_read(wake_.get(), &count);

  const auto now = Clock::now();
  for (std::size_t i = 0; i + 1 < polled.size(); ++i) {
    const std::shared_ptr<SocketTask> task = tasks_[i];
    if (task && !step(*task, polled[i].revents != 0, now)) tasks_[i] = nullptr;
  }
}

void PollLoop::wake() {
  eventfd_write(wake_.get(), 1);
}

}  // namespace kvactor::backends::net
