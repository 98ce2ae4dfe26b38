#pragma once

#include <csignal>

#include "tests/soak/report.hpp"
#include "tests/soak/site.hpp"

namespace kvactor::soak {

/// Runs the whole soak. When it returns, every node's process has ended. One of `interruptions`,
/// which must be blocked, ends it early.
Outcome supervise(const Settings& settings, const Site& site, const sigset_t& interruptions);

}  // namespace kvactor::soak
