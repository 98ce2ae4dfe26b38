#pragma once

#include "kvactor/config.hpp"

namespace kvactor::cli {

/// `kvactor doctor`. Returns the exit status.
int run_doctor(const Config& config, bool json);

}  // namespace kvactor::cli
