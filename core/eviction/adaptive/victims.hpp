#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>

#include "core/eviction/adaptive/hints.hpp"
#include "core/eviction/adaptive/runs.hpp"

namespace kvactor::core::adaptive {

/// For this many requests after its own, a block that was matched is evicted only in LRU order.
/// Other requests may have matched it too, and have yet to load it.
inline constexpr Clock grace_requests = 16;

/// How far the order of victims may depart from LRU's.
struct VictimLimits {
  Clock now = 0;
  /// LRU would have evicted whatever was last used before this time, so evicting that risks
  /// nothing.
  Clock horizon = 0;
  /// How many newer entries may be evicted out of LRU order.
  std::int64_t entries = 0;
};

/// See `Policy::offer_victims`. Each entry is offered at most once.
void offer_victims(const Runs& runs, const Hints& hints, VictimLimits limits,
                   absl::FunctionRef<bool(EntryId)> visit);

}  // namespace kvactor::core::adaptive
