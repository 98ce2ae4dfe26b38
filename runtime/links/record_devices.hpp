#pragma once

#include "core/cluster/devices.hpp"
#include "core/cluster/node.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::detail {

/// False without a cluster, and for one that never starts again.
bool keeps_records(const config::Settings::Cluster& cluster);

/// Chooses where the cluster of these settings keeps its records. It reads and writes none yet.
Result<core::cluster::RecordDevices> open_records(const config::Settings& settings,
                                                  core::cluster::NodeId node);

}  // namespace kvactor::detail
