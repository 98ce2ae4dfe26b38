#pragma once

#include <cstdint>

namespace kvactor::core::cluster {

/// Random, and never 0. A process that starts again is another node.
using NodeId = std::uint64_t;
/// Equal for the nodes that can map each other's pools.
using HostId = std::uint64_t;

}  // namespace kvactor::core::cluster
