#pragma once

#include <map>
#include <string>
#include <vector>

#include "kvactor/config.hpp"
#include "kvactor/result.hpp"

namespace kvactor::config {

using Variables = std::map<std::string, std::string>;

/// The process's `KVACTOR_` variables, trimmed, without those that are empty and those that
/// Kubernetes sets for a Service.
Variables current_variables();

/// Reads `KVACTOR_<TABLE>_<KEY>` and `KVACTOR_BACKENDS`. A variable that names no table belongs to
/// someone else, and is left alone.
Result<Config> read_environment_layer(const Variables& variables);

/// A warning for each variable that is left alone, but looks meant for kvactor.
std::vector<std::string> misspelled_variables(const Variables& variables);

}  // namespace kvactor::config
