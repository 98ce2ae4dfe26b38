#pragma once

#include <memory>
#include <string>

#include "backends/election/etcd.hpp"
#include "backends/transport/addresses.hpp"
#include "backends/transport/host_folder.hpp"

// The ways to choose a leader. The winner listens on a socket for as long as it leads.

namespace kvactor::backends::net {

/// The leader is whoever has locked the cluster's file in the folder. Its address is the path of a
/// Unix socket there, whose name it writes into that file. A challenger replaces a leader that
/// has not polled for as long as that leader's `lease`.
std::unique_ptr<core::cluster::Election> make_lock_election(HostFolder folder,
                                                            const std::string& cluster,
                                                            core::cluster::NodeId node,
                                                            Duration lease, Acceptor acceptor,
                                                            bool may_lead);

/// The leader is whoever has bound its TCP address, among the nodes that are configured to try.
std::unique_ptr<core::cluster::Election> make_fixed_election(Addresses addresses,
                                                             Acceptor acceptor);

/// An etcd election in which this node opens its port before it campaigns, and advertises that
/// port.
Result<std::unique_ptr<core::cluster::Election>> make_listening_etcd_election(EtcdSettings settings,
                                                                              Addresses addresses,
                                                                              Acceptor acceptor);

}  // namespace kvactor::backends::net
