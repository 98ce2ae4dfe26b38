#include "backends/store/call_limit.hpp"

#include <algorithm>
#include <thread>

namespace kvactor::backends::store {

CallLimit::CallLimit(const core::store::Limit& limit)
    : deadline_(std::chrono::steady_clock::now() +
                std::min<Duration>(limit.timeout, std::chrono::years(1))),
      is_cancelled_(limit.is_cancelled) {}

Status CallLimit::check() const {
  if (is_cancelled_ != nullptr && *is_cancelled_) return {Code::cancelled, "it was cancelled"};
  if (time_left() <= Duration::zero()) return {Code::sdk_timeout, "it did not finish in time"};
  return {};
}

Duration CallLimit::time_left() const {
  return deadline_ - std::chrono::steady_clock::now();
}

Status CallLimit::pause(Duration length) const {
  constexpr Duration longest_nap = std::chrono::milliseconds(25);
  for (; length > Duration::zero() && check(); length -= longest_nap) {
    std::this_thread::sleep_for(std::min({length, longest_nap, time_left()}));
  }
  return check();
}

}  // namespace kvactor::backends::store
