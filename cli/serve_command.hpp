#pragma once

#include "kvactor/config.hpp"

namespace kvactor::cli {

/// `kvactor serve`: returns after SIGTERM or SIGINT, and throws if it could not start. The process
/// must have no other thread yet.
void run_serve(const Config& config, bool json);

}  // namespace kvactor::cli
