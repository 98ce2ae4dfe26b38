#pragma once

#include "cli/commands/finding.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::cli {

/// Makes each kind of request that a node makes of its store, on an object of its own.
Finding check_store(const config::Settings& settings);

}  // namespace kvactor::cli
