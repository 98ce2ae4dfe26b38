#pragma once

#include "actors/transfer/providers.hpp"

// The sinks that a save can have. Each is defined in the file of its name, and
// `runtime/wiring/tiers.cpp` chooses between them.

namespace kvactor::actors {

/// Stores blocks in this node's pool. The storage actor writes them to the disk later.
std::unique_ptr<core::Sink> pool_sink(Transfer& transfer, core::Assignment& assignment);

/// For a node without a pool: stores blocks on the node that keeps their chain.
std::unique_ptr<core::Sink> home_sink(Transfer& transfer, core::Assignment& assignment);

}  // namespace kvactor::actors
