#pragma once

#include "cli/replay/replay.hpp"

namespace kvactor::cli {

/// Plays the trace on `options.nodes` processes of one cluster, which take the requests in turn,
/// and adds up their statistics. It forks, so no runtime may have started. Throws if a node fails.
/// It adds their spans to `events`.
ReplayStats replay_on_nodes(const Trace& trace, const ReplayOptions& options, std::string& events);

}  // namespace kvactor::cli
