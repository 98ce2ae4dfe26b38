#pragma once

#include <cstdint>

namespace kvactor::sim {

/// Prints what a leader does for clusters of 4, 8, ... `most_nodes` nodes. It fails if that grows
/// faster than the load.
int measure_scale(std::uint64_t most_nodes);

}  // namespace kvactor::sim
