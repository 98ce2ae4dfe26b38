#pragma once

#include <cstdint>
#include <string>

#include "cli/replay/sweep.hpp"

namespace kvactor::cli {

/// `kvactor replay --sweep`. Prints its result on stdout, and throws if it failed.
void run_sweep(const std::string& path, const SweepOptions& options, std::uint64_t block_bytes,
               bool json);

}  // namespace kvactor::cli
