#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>

#include "core/eviction/adaptive/forecast.hpp"
#include "core/eviction/adaptive/runs.hpp"

namespace kvactor::core::adaptive {

/// For this many requests after its own, a block that was matched goes only in `lru`'s order.
/// Others may have matched it too, and have yet to load it.
inline constexpr Clock grace_requests = 16;

/// How far the order may depart from that of `lru`.
struct VictimLimits {
  Clock now = 0;
  /// What was last used before this is no longer `lru`'s, so evicting it risks nothing.
  Clock horizon = 0;
  /// How many of the other entries may go out of turn.
  std::int64_t entries = 0;
};

/// See `Policy::offer_victims`. Each entry is offered at most once.
void offer_victims(const Runs& runs, const Forecast& forecast, VictimLimits limits,
                   absl::FunctionRef<bool(EntryId)> visit);

}  // namespace kvactor::core::adaptive
