#pragma once

#include <algorithm>
#include <cstdint>

#include "core/admission/deadlines.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// The first beat of a host after `now`, which is at most `interval` away.
///
/// Most of what an idle process spends goes into waking up with cold CPU caches. So all periodic
/// work for the nodes of one host falls on the same instants, and shares one such start. Hosts
/// differ in their instants, which spreads a leader's heartbeats over the interval.
inline Time next_beat(Time now, Duration interval, HostId host) {
  const auto period = static_cast<std::uint64_t>(std::max<Duration::rep>(interval.count(), 1));
  const auto since_start = static_cast<std::uint64_t>(Duration(now.time_since_epoch()).count());
  return now + Duration(period - (since_start + host % period) % period);
}

}  // namespace kvactor::core::cluster
