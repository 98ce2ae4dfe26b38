#include "cli/http/watchdog.hpp"

#include <algorithm>

#include <sys/socket.h>

namespace kvactor::cli::http {

Watchdog::Watchdog(std::size_t max_sockets)
    : max_sockets_(max_sockets), thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Watchdog::watch(int socket, Clock::time_point deadline) {
  const std::lock_guard lock(mutex_);
  if (deadlines_.size() >= max_sockets_ && !deadlines_.contains(socket)) end(nearest());
  deadlines_[socket] = deadline;
  if (deadline >= alarm_) return;
  alarm_ = deadline;
  changed_.notify_one();
}

void Watchdog::forget(int socket) {
  const std::lock_guard lock(mutex_);
  deadlines_.erase(socket);
}

void Watchdog::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    while (!deadlines_.empty() && nearest()->second <= Clock::now()) end(nearest());
    const Clock::time_point alarm = alarm_ =
        deadlines_.empty() ? Clock::now() + std::chrono::hours(1) : nearest()->second;
    changed_.wait_until(lock, stop, alarm, [&] { return alarm_ != alarm; });
  }
}

std::map<int, Watchdog::Clock::time_point>::iterator Watchdog::nearest() {
  return std::ranges::min_element(deadlines_, {}, [](const auto& each) { return each.second; });
}

void Watchdog::end(std::map<int, Clock::time_point>::iterator socket) {
  shutdown(socket->first, SHUT_RDWR);
  deadlines_.erase(socket);
}

}  // namespace kvactor::cli::http
