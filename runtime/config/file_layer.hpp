#pragma once

#include <string>
#include <vector>

#include "kvactor/config.hpp"
#include "kvactor/result.hpp"

namespace kvactor::config {

/// Reads a TOML or JSON file. Of a KVBM file it takes the `nixl` table, and adds a warning that
/// names the others.
Result<Config> read_file_layer(const std::string& path, std::vector<std::string>& warnings);

}  // namespace kvactor::config
