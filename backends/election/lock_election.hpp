#pragma once

#include <memory>
#include <string>

#include "backends/transport/host_folder.hpp"
#include "core/cluster/devices.hpp"

namespace kvactor::backends::net {

/// The leader is whoever has locked the cluster's file in the folder. Its address is the path of a
/// Unix socket there, whose name it writes into that file.
std::unique_ptr<core::cluster::Election> make_lock_election(HostFolder folder,
                                                            const std::string& cluster,
                                                            core::cluster::NodeId node,
                                                            Acceptor acceptor, bool may_lead);

}  // namespace kvactor::backends::net
