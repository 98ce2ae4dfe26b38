#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kvactor/config.hpp"

namespace kvactor::cli {

/// What one check has found.
struct Finding {
  enum class Verdict : std::uint8_t {
    ok,
    /// The configuration does not need it, or the host lacks what it is for.
    skipped,
    /// It works, by a slower path.
    warning,
    failed,
  };

  std::string check;
  Verdict verdict = Verdict::ok;
  /// The path that was chosen, or what is wrong.
  std::string detail;
  std::string remedy{};
};

/// Checks this host against a configuration. It may run beside a node with the same configuration:
/// it takes neither that node's port nor its folder, and only a few MiB of memory.
std::vector<Finding> examine(const Config& config);

}  // namespace kvactor::cli
