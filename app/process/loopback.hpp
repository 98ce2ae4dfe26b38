#pragma once

// Ways to reach a server that runs in a child process.

#include <cstdint>

namespace kvactor::app {

/// Returns a TCP port that is free now. Another process may take it before the caller does.
std::uint16_t free_loopback_port();

/// Returns a blocking socket that the caller must close, or -1 if nothing listens on the port.
int connect_to_loopback(std::uint16_t port);

}  // namespace kvactor::app
