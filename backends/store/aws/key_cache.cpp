#include "backends/store/aws/key_cache.hpp"

#include <algorithm>
#include <new>

namespace kvactor::backends::store::aws {
namespace {

/// A service that has failed, or has only keys near their end, is asked this many times less often
/// than a file is read.
constexpr int service_pause_factor = 10;

}  // namespace

Result<Keys> KeyCache::current(const CallLimit& limit) {
  std::unique_lock lock(mutex_);
  if (!keys_) {
    if (Status in_time = wait_for_fetch(lock, limit); !in_time) return in_time;
  }
  if (!is_fetching_ && Clock::now() >= due_) {
    // A service that hangs must leave the call some time to use the old keys.
    fetch(lock, keys_ ? CallLimit({limit.time_left() / 2, limit.cancellation()}) : limit);
  }
  if (keys_) return *keys_;
  return outcome_;
}

Result<Keys> KeyCache::replacing(const Keys& refused, const CallLimit& limit) {
  std::unique_lock lock(mutex_);
  if (Status in_time = wait_for_fetch(lock, limit); !in_time) return in_time;
  const auto is_refused = [&] { return !keys_ || keys_->sign_like(refused); };
  if (is_refused() && Clock::now() >= earliest_fetch_) fetch(lock, limit);
  if (is_refused() && !outcome_) return outcome_;
  return keys_.value_or(refused);
}

void KeyCache::fetch(std::unique_lock<std::mutex>& lock, const CallLimit& limit) {
  is_fetching_ = true;
  lock.unlock();
  Result<Keys> fetched = Status(Code::out_of_resources, "no memory");
  try {
    fetched = fetch_(limit);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): `fetched` says so
  }
  lock.lock();
  is_fetching_ = false;
  fetched_.notify_all();
  const Clock::time_point now = Clock::now();
  // One caller's cancellation is no answer for the others.
  earliest_fetch_ = fetched.code() == Code::cancelled ? now : now + recheck_;
  due_ = earliest_fetch_;
  if (fetched) keys_ = std::move(*fetched);
  if (keys_ && keys_->expiry) {
    due_ = now + std::max(service_pause_factor * recheck_,
                          fetched ? time_to_keep(*keys_) : Duration::zero());
  }
  outcome_ = fetched.status();
}

Status KeyCache::wait_for_fetch(std::unique_lock<std::mutex>& lock, const CallLimit& limit) {
  while (is_fetching_) {
    if (Status in_time = limit.check(); !in_time) return in_time;
    fetched_.wait_for(lock, std::chrono::milliseconds(25));
  }
  return {};
}

Duration KeyCache::time_to_keep(const Keys& keys) {
  // EC2 has new keys ready five minutes before the old ones expire.
  constexpr Duration margin = std::chrono::minutes(5);
  const auto now = std::chrono::system_clock::now();
  return keys.expiry.value_or(now) - now - margin;
}

}  // namespace kvactor::backends::store::aws
