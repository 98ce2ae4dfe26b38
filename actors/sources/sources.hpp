#pragma once

#include "actors/transfer/providers.hpp"

// The sources that a load can have. Each is defined in the file of its name, and
// `runtime/wiring/tiers.cpp` puts them in order. GDS has a folder of its own.

namespace kvactor::actors {

/// The blocks that are whole in this node's pool.
std::unique_ptr<core::Source> pool_source(Transfer& transfer, core::Assignment& assignment);

/// The blocks of which each part is on this node's disk or in its pool. The parts that are only on
/// disk are read into the pool, and all are copied from there.
std::unique_ptr<core::Source> disk_source(Transfer& transfer, core::Assignment& assignment);

/// For a load into CPU memory: the leading blocks that neighbours have in their pools.
std::unique_ptr<core::Source> neighbour_source(Transfer& transfer, core::Assignment& assignment);

/// The blocks that other nodes of the cluster hold, and then those that its store has.
std::unique_ptr<core::Source> peer_source(Transfer& transfer, core::Assignment& assignment);

/// Outside a cluster: the blocks that the store has. They are read into the pool.
std::unique_ptr<core::Source> store_source(Transfer& transfer, core::Assignment& assignment);

}  // namespace kvactor::actors
