#pragma once

#include <map>
#include <string>
#include <vector>

#include "kvactor/config.hpp"
#include "kvactor/result.hpp"

// The two layers that lie between the defaults and the caller's `Config`.

namespace kvactor::config {

/// Reads a TOML or JSON file into `config`. Of a KVBM file it takes the `nixl` table, and adds a
/// warning that names the others.
Status read_file(const std::string& path, Config& config, std::vector<std::string>& warnings);

using Variables = std::map<std::string, std::string>;

/// The process's `KVACTOR_` variables, trimmed, without those that are empty and those that
/// Kubernetes sets for a Service.
Variables current_variables();

/// Reads `KVACTOR_<TABLE>_<KEY>` and `KVACTOR_BACKENDS` into `config`. A variable that names no
/// table belongs to another program and is left alone, with a warning if it looks meant for
/// kvactor.
Status read_variables(const Variables& variables, Config& config,
                      std::vector<std::string>& warnings);

}  // namespace kvactor::config
