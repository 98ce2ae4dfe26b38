#pragma once

#include <memory>

#include "tair/config/config.hpp"
#include "tair/meta/manager_link.hpp"

namespace kvactor::tair {

/// The link that this process's clients share for a destination. Its runtime is configured like any
/// other, by `KVACTOR_CONFIG` and the variables.
///
/// The embedded one lasts as long as the process. One that joins a node has no pool unless it is
/// given one, so that blocks outlive the engine, and it leaves with its last client.
Result<std::shared_ptr<Link>> connect(const Destination& destination, Duration connection_timeout);

}  // namespace kvactor::tair
