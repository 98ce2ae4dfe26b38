#pragma once

#include <cstddef>
#include <cstdint>

#include "cli/replay/trace.hpp"

namespace kvactor::cli {

/// The prompts of a chat service: conversations in parallel, each of which starts with one of a few
/// system prompts and sends its whole history with every turn. A seed always gives the same trace.
Trace generate_chat(std::size_t requests, std::uint64_t seed);

}  // namespace kvactor::cli
