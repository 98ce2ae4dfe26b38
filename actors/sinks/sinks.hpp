#pragma once

#include "actors/transfer/providers.hpp"

// The sinks that a save can have. Each is defined in the file of its name, and
// `runtime/wiring/tiers.cpp` chooses between them.

namespace kvactor::actors {

/// Stores blocks in this node's pool. The storage actor writes them to the disk later.
std::unique_ptr<core::Sink> pool_sink(Transfer& transfer, core::Assignment& assignment);

/// For a node without a pool: stores blocks on the node that keeps their chain, if that is on this
/// host. Otherwise it passes them on.
std::unique_ptr<core::Sink> neighbour_sink(Transfer& transfer, core::Assignment& assignment);

/// The same for a node on another host.
std::unique_ptr<core::Sink> peer_sink(Transfer& transfer, core::Assignment& assignment);

}  // namespace kvactor::actors
