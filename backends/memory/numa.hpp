#pragma once

#include <filesystem>
#include <memory>

#include "core/devices/numa.hpp"

namespace kvactor::backends {

/// Reads the host's topology from `sys` and `proc` under `root`. Returns null if there is nothing
/// to choose: the process may use only one node, has a memory policy of its own, as from `numactl`,
/// or may not set one.
std::shared_ptr<core::Numa> find_numa(const std::filesystem::path& root = "/");

}  // namespace kvactor::backends
