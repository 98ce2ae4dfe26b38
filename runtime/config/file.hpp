#pragma once

#include <string>
#include <vector>

#include "kvactor/config.hpp"
#include "kvactor/result.hpp"

namespace kvactor::config {

/// Reads a TOML or JSON file into `config`. Of a KVBM file it takes the `nixl` table, and adds a
/// warning that names the others.
Status read_file(const std::string& path, Config& config, std::vector<std::string>& warnings);

}  // namespace kvactor::config
