#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <sys/types.h>

#include "kvactor/units.hpp"

namespace kvactor::soak {

/// Something that a process could leak, and how far it moves when nothing leaks.
struct Resource {
  const char* name;
  std::uint64_t slack;
};

/// Resident memory leaves out the pools and files, which are fixed in size and count as mappings.
inline constexpr std::array<Resource, 5> resources{{{"heap_bytes", 2_MiB},
                                                    {"resident_bytes", 8_MiB},
                                                    {"descriptors", 16},
                                                    {"threads", 2},
                                                    {"mappings", 16}}};

using Footprint = std::array<std::uint64_t, resources.size()>;

/// Only the process itself knows how much of its heap is in use.
Footprint measure(pid_t process, std::uint64_t heap_bytes);

/// From the 10th to the 90th percentile.
struct Range {
  std::uint64_t low = 0;
  std::uint64_t high = 0;
};

/// One resource in the second and the last third of a process's life. The first is its warm-up.
struct Trend {
  Range earlier;
  Range later;

  /// A leak raises both ends. A connection to one more node, with its megabytes, raises one.
  [[nodiscard]] bool rises_by_more_than(std::uint64_t slack) const {
    return later.low > earlier.low + slack && later.high > earlier.high + slack;
  }
};
using Trends = std::array<Trend, resources.size()>;

/// Needs three samples or more.
Trends trends_of(const std::vector<Footprint>& samples);

}  // namespace kvactor::soak
