#pragma once

#include <string>
#include <vector>

namespace kvactor::cli {

/// `kvactor bench`. Replaces this process with kvactor-bench, which is in the same folder as this
/// program. Throws if that cannot be started.
[[noreturn]] void run_bench(std::vector<std::string> arguments);

}  // namespace kvactor::cli
