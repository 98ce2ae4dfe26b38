#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <map>
#include <mutex>
#include <thread>

namespace kvactor::app::http {

/// Shuts sockets down at their deadlines. libmicrohttpd only has an idle timeout, which a client
/// that sends a byte now and then never reaches. Any thread may call it.
class Watchdog {
 public:
  using Clock = std::chrono::steady_clock;

  /// Past `max_sockets`, each new socket shuts down the one that has been idle longest or, if none
  /// is idle, the one whose deadline is nearest.
  explicit Watchdog(std::size_t max_sockets);

  void watch(int socket, Clock::time_point deadline, bool is_idle = false);
  /// Stops watching the socket. Call this before closing it.
  void forget(int socket);

 private:
  struct Watched {
    Clock::time_point deadline;
    bool is_idle = false;
  };
  using Sockets = std::map<int, Watched>;

  void run(const std::stop_token& stop);
  [[nodiscard]] Sockets::iterator nearest();
  void end(Sockets::iterator socket);

  const std::size_t max_sockets_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  Sockets sockets_;
  Clock::time_point alarm_ = Clock::time_point::max();
  std::jthread thread_;
};

}  // namespace kvactor::app::http
