#pragma once

#include <memory>

#include "tair/config/config.hpp"
#include "tair/meta/manager_link.hpp"

namespace kvactor::tair {

/// Returns the link that all clients in this process share for a destination. Its runtime is
/// configured like any other, by `KVACTOR_CONFIG` and the variables. The embedded link lasts as
/// long as the process. A link that joins a node has no pool unless it is configured with one, so
/// that blocks outlive the engine, and it leaves the cluster with its last client.
Result<std::shared_ptr<ManagerLink>> connect(const Destination& destination,
                                             Duration connection_timeout);

}  // namespace kvactor::tair
