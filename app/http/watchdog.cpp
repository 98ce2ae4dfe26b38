#include "app/http/watchdog.hpp"

#include <algorithm>

#include <sys/socket.h>

namespace kvactor::app::http {

Watchdog::Watchdog(std::size_t max_sockets)
    : max_sockets_(max_sockets), thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Watchdog::watch(int socket, Clock::time_point deadline, bool is_idle) {
  const std::lock_guard lock(mutex_);
  if (sockets_.size() >= max_sockets_ && !sockets_.contains(socket)) {
    end(std::ranges::min_element(sockets_, {}, [](const auto& each) {
      return std::pair(!each.second.is_idle, each.second.deadline);
    }));
  }
  sockets_[socket] = {deadline, is_idle};
  if (deadline >= alarm_) return;
  alarm_ = deadline;
  changed_.notify_one();
}

void Watchdog::forget(int socket) {
  const std::lock_guard lock(mutex_);
  sockets_.erase(socket);
}

void Watchdog::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    while (!sockets_.empty() && nearest()->second.deadline <= Clock::now()) end(nearest());
    const Clock::time_point alarm = alarm_ =
        sockets_.empty() ? Clock::now() + std::chrono::hours(1) : nearest()->second.deadline;
    changed_.wait_until(lock, stop, alarm, [&] { return alarm_ != alarm; });
  }
}

Watchdog::Sockets::iterator Watchdog::nearest() {
  return std::ranges::min_element(sockets_, {},
                                  [](const auto& each) { return each.second.deadline; });
}

void Watchdog::end(Sockets::iterator socket) {
  shutdown(socket->first, SHUT_RDWR);
  sockets_.erase(socket);
}

}  // namespace kvactor::app::http
