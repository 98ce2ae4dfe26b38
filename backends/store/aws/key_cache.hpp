#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "backends/store/aws/key_services.hpp"

namespace kvactor::backends::store::aws {

/// The current keys, for any number of threads. The caller that finds them due fetches new ones,
/// and the others go on with the old. Those also stay in use if the fetch fails, since only the
/// server can tell whether they still work.
class KeyCache {
 public:
  /// `recheck` is the least time between two fetches. Keys without an expiry are fetched that
  /// often.
  KeyCache(FetchKeys fetch, Duration recheck) : fetch_(std::move(fetch)), recheck_(recheck) {}

  Result<Keys> current(const CallLimit& limit);
  /// For keys that the server has refused. It gives the same ones if there are no others.
  Result<Keys> replacing(const Keys& refused, const CallLimit& limit);

 private:
  using Clock = std::chrono::steady_clock;

  /// Unlocks meanwhile.
  void fetch(std::unique_lock<std::mutex>& lock, const CallLimit& limit);
  [[nodiscard]] Status wait_for_fetch(std::unique_lock<std::mutex>& lock, const CallLimit& limit);
  [[nodiscard]] static Duration time_to_keep(const Keys& keys);

  FetchKeys fetch_;
  Duration recheck_;
  std::mutex mutex_;
  std::condition_variable fetched_;
  bool is_fetching_ = false;
  std::optional<Keys> keys_;
  /// How the last fetch ended.
  Status outcome_;
  Clock::time_point earliest_fetch_;
  Clock::time_point due_;
};

}  // namespace kvactor::backends::store::aws
