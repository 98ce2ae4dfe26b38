#pragma once

#include <span>
#include <string>

#include "kvactor/trace.hpp"

// `to_chrome_trace` in two steps, for nodes that are in different processes.

namespace kvactor::detail {

/// Formats spans as trace events, each followed by a comma, so that the events of different nodes
/// can be concatenated.
std::string chrome_events(std::span<const Span> spans);
std::string chrome_trace_of(std::string_view events);

}  // namespace kvactor::detail
