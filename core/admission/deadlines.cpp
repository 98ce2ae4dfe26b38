#include "core/admission/deadlines.hpp"

#include <algorithm>

namespace kvactor::core {
namespace {

/// A timer stays in the clock until it fires, even after an earlier one has replaced it. Setting
/// none far ahead keeps such timers few.
constexpr Duration longest_timer = std::chrono::seconds(1);

constexpr Duration for_ever = std::chrono::years(100);

}  // namespace

Time deadline_after(Time now, Duration timeout) {
  return now + std::min(timeout, for_ever);
}

std::vector<std::uint64_t> Deadlines::take_due(Time now) {
  if (armed_ <= now) armed_ = Time::max();
  std::vector<std::uint64_t> due;
  while (!pending_.empty() && pending_.begin()->first <= now) {
    due.push_back(pending_.begin()->second);
    pending_.erase(pending_.begin());
  }
  return due;
}

std::optional<Time> Deadlines::rearm(Time now) {
  if (pending_.empty()) return std::nullopt;
  const Time wanted = std::min(pending_.begin()->first, now + longest_timer);
  if (armed_ <= wanted) return std::nullopt;
  armed_ = wanted;
  return wanted;
}

}  // namespace kvactor::core
