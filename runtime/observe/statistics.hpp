#pragma once

#include "core/observe/counters.hpp"
#include "kvactor/statistics.hpp"

namespace kvactor::detail {

/// A node's counters as the public API shows them.
Statistics read_statistics(core::Counters& now);

}  // namespace kvactor::detail
