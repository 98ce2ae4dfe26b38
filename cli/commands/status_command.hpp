#pragma once

#include "kvactor/config.hpp"

namespace kvactor::cli {

/// `kvactor status`. With `watches`, it shows the cluster every second until it is stopped.
void run_status(const Config& config, bool watches, bool json);

}  // namespace kvactor::cli
