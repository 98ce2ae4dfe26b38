#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "kvactor/units.hpp"

namespace kvactor::core {

using Time = std::chrono::steady_clock::time_point;

/// `now + timeout`, without overflow for "for ever".
Time deadline_after(Time now, Duration timeout);

/// Multiplexes many deadlines onto one timer, which the owner sets. A timer cannot be cancelled, so
/// one for each request would hold memory until long after the request was answered.
class Deadlines {
 public:
  void add(std::uint64_t id, Time deadline) { pending_.emplace(deadline, id); }
  void erase(std::uint64_t id, Time deadline) { pending_.erase({deadline, id}); }

  [[nodiscard]] bool has_due(Time now) const {
    return !pending_.empty() && pending_.begin()->first <= now;
  }

  /// Removes and returns what is due. Call it whenever the timer fires.
  std::vector<std::uint64_t> take_due(Time now);

  /// Returns the time for which the owner must set a timer, or `nullopt` if none is needed or one
  /// is already set that fires early enough.
  std::optional<Time> rearm(Time now);

 private:
  std::set<std::pair<Time, std::uint64_t>> pending_;
  Time armed_ = Time::max();
};

}  // namespace kvactor::core
