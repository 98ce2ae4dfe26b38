#pragma once

#include <string>

#include "kvactor/config.hpp"

namespace kvactor::cli {

/// `kvactor forget`. It tells the cluster that the disk at `place`, HOST:PATH, is gone for good.
void run_forget(const Config& config, const std::string& place, bool json);

}  // namespace kvactor::cli
