#pragma once

#include <memory>

#include "backends/election/etcd.hpp"
#include "backends/transport/addresses.hpp"
#include "backends/transport/listener.hpp"

// Elections whose winner listens on a TCP port, for as long as it leads.

namespace kvactor::backends::net {

/// The leader is whoever has bound its address, among the nodes that are configured to try.
std::unique_ptr<core::cluster::Election> make_fixed_election(Addresses addresses,
                                                             Acceptor acceptor);

/// An etcd election in which this node opens its port before it campaigns, and advertises that
/// port.
Result<std::unique_ptr<core::cluster::Election>> make_listening_etcd_election(EtcdSettings settings,
                                                                              Addresses addresses,
                                                                              Acceptor acceptor);

}  // namespace kvactor::backends::net
