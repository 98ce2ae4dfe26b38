#pragma once

#include <cstdint>
#include <string>

namespace kvactor::cli {

/// What one check of `kvactor doctor` has found.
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

}  // namespace kvactor::cli
