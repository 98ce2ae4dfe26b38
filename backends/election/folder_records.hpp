#pragma once

#include <memory>
#include <string>

#include "backends/transport/host_folder.hpp"
#include "core/cluster/devices.hpp"

namespace kvactor::backends::net {

// Each record is a file, whose name is `prefix` and then the record's.

/// Keeps records in the folder that the nodes of a host share. The oldest histories are deleted
/// when there are too many.
std::shared_ptr<core::cluster::Records> make_host_records(HostFolder folder, std::string prefix,
                                                          core::cluster::NodeId node);

/// Keeps records in the folder of this node's disk tier. `path` is absolute.
std::shared_ptr<core::cluster::Records> make_disk_records(std::string path, std::string prefix);

}  // namespace kvactor::backends::net
