#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <map>
#include <mutex>
#include <thread>

namespace kvactor::cli::http {

/// Shuts sockets down at their deadlines. The HTTP library only limits silence, which a client that
/// sends a byte now and then never reaches. Any thread may call it.
class Watchdog {
 public:
  using Clock = std::chrono::steady_clock;

  /// Past `max_sockets`, each new one ends the one whose deadline is nearest.
  explicit Watchdog(std::size_t max_sockets);

  void watch(int socket, Clock::time_point deadline);
  /// It must come before the socket is closed.
  void forget(int socket);

 private:
  void run(const std::stop_token& stop);
  [[nodiscard]] std::map<int, Clock::time_point>::iterator nearest();
  void end(std::map<int, Clock::time_point>::iterator socket);

  const std::size_t max_sockets_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<int, Clock::time_point> deadlines_;
  Clock::time_point alarm_ = Clock::time_point::max();
  std::jthread thread_;
};

}  // namespace kvactor::cli::http
