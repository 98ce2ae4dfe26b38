#pragma once

#include <span>
#include <string>

#include "kvactor/trace.hpp"

// `to_chrome_trace` in two steps, for nodes that are in different processes.

namespace kvactor::detail {

/// Each event is followed by a comma. The events of different nodes can be put end to end.
std::string chrome_events(std::span<const Span> spans);
std::string chrome_trace_of(std::string_view events);

}  // namespace kvactor::detail
