#pragma once

#include <chrono>

#include "core/store/bucket.hpp"

namespace kvactor::backends::store {

/// The limit of a call that has begun.
class CallLimit {
 public:
  explicit CallLimit(const core::store::Limit& limit);

  /// `cancelled` or `sdk_timeout` if the call must give up.
  [[nodiscard]] Status check() const;
  [[nodiscard]] Duration time_left() const;
  [[nodiscard]] const std::atomic<bool>* cancellation() const { return is_cancelled_; }
  /// Sleeps, but fails as soon as `check` does.
  [[nodiscard]] Status pause(Duration length) const;

 private:
  std::chrono::steady_clock::time_point deadline_;
  const std::atomic<bool>* is_cancelled_;
};

}  // namespace kvactor::backends::store
