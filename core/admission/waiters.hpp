#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "core/admission/deadlines.hpp"

namespace kvactor::core {

/// Callbacks that each wait for a condition, up to a deadline. The owner calls `wake` when a
/// condition may have changed, and when its timer fires.
class Waiters {
 public:
  /// Calls `then` once `is_ready` holds or `limit` has passed, with whether it holds. If it holds
  /// already, `then` is called at once.
  void add(Time limit, std::function<bool()> is_ready, std::function<void(bool)> then) {
    if (is_ready()) {
      then(true);
      return;
    }
    waiting_.emplace(++last_id_, Waiter{limit, std::move(is_ready), std::move(then)});
    deadlines_.add(last_id_, limit);
  }

  /// Calls the waiters that are ready, oldest first, and then those whose deadline has passed.
  void wake(Time now) {
    std::vector<std::uint64_t> ready;
    for (const auto& [id, waiter] : waiting_) {
      if (waiter.is_ready()) ready.push_back(id);
    }
    for (const std::uint64_t id : ready) end(id);
    for (const std::uint64_t id : deadlines_.take_due(now)) end(id);
  }

  Deadlines& deadlines() { return deadlines_; }

 private:
  struct Waiter {
    Time limit;
    std::function<bool()> is_ready;
    std::function<void(bool)> then;
  };

  void end(std::uint64_t id) {
    const auto ended = waiting_.extract(id);
    if (!ended) return;
    deadlines_.erase(id, ended.mapped().limit);
    ended.mapped().then(ended.mapped().is_ready());
  }

  std::map<std::uint64_t, Waiter> waiting_;
  Deadlines deadlines_;
  std::uint64_t last_id_ = 0;
};

}  // namespace kvactor::core
