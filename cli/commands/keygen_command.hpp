#pragma once

#include <string>

namespace kvactor::cli {

/// `kvactor keygen`. Throws if it failed, as it does if the file exists.
void run_keygen(const std::string& path, bool json);

}  // namespace kvactor::cli
