#pragma once

#include <cstdint>
#include <string>

#include "cli/replay/replay_setup.hpp"

namespace kvactor::cli {

/// `kvactor replay`. Prints its result on stdout, and throws if it failed.
void run_replay(const std::string& path, const ReplayOptions& options, bool json);

struct DemoOptions {
  std::uint64_t requests = 2000;
  std::uint64_t seed = 1;
};

/// `kvactor demo`, which replays a generated trace.
void run_demo(const DemoOptions& options, bool json);

}  // namespace kvactor::cli
