#pragma once

// What `replay` and `demo` print on stdout.

#include <string>

#include "cli/replay/replay.hpp"

namespace kvactor::cli {

std::string replay_text(const ReplayStats& stats);
std::string replay_json(const ReplayStats& stats);

}  // namespace kvactor::cli
