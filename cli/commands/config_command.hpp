#pragma once

#include <optional>
#include <string>

namespace kvactor::cli {

/// `kvactor config [FILE] [--json]`: prints the effective configuration on stdout, and warnings and
/// errors on stderr. Returns the exit status: 0, 2 for a bad configuration, 1 for another failure.
int run_config(const std::optional<std::string>& file, bool json);

}  // namespace kvactor::cli
